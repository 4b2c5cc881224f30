/* What libibverbs shares with librdmacm, under the symbol version WARPCM_PRIVATE. */
#ifndef WARPCM_SHARED_H
#define WARPCM_SHARED_H

#include <errno.h>
#include <semaphore.h>
#include <sys/queue.h>

#include "../core/core.h"

/* Marks a definition that the library exports. All others are hidden. */
#define EXPORT __attribute__((visibility("default")))

/* settings.c */

/* Returns the settings, which are read from the environment at the first call. */
const struct warpcm_settings *warpcm_settings(void);
/* Prints "warpcm: CALL: REASON" if WARPCM_LOG is set. It sets errno to error, and returns error. */
int warpcm_fail(const char *call, int error, const char *format, ...) __attribute__((format(printf, 3, 4)));
#define FAIL(error, ...) warpcm_fail(__func__, error, __VA_ARGS__)

/* Returns size zeroed bytes, or fails the call with ENOMEM and returns NULL. */
void *warpcm_allocate(const char *call, size_t size);
#define NEW(type) ((type *)warpcm_allocate(__func__, sizeof(type)))

/* load.c */

/* Loads the core unless this process has one, and returns 0 or an errno. */
int warpcm_load(const char *call);
/* Returns how many forks lie between this process and the one that loaded the library. */
unsigned warpcm_generation(void);

/* thread.c */

/* Begins a call of the core, and returns the core. The thread's signal handlers and its
 * cancellation wait until warpcm_leave. If this process has no core, it returns NULL. */
const struct warpcm_core *warpcm_enter(const char *call);
/* Ends that call, and returns result. It sets errno to a result that is positive. */
int warpcm_leave(int result);
/* Makes one call of the core, and gives its result. */
#define CORE(name, ...)                                                   \
	__extension__({                                                   \
		const struct warpcm_core *core_ = warpcm_enter(__func__); \
		core_ ? warpcm_leave(core_->name(__VA_ARGS__)) : errno;   \
	})

/* The one lock of both libraries. It guards the event queues and the lists of objects, and
 * is never held during a wait or a call of the core. It too holds back handlers and cancellation. */
void warpcm_lock(void);
void warpcm_unlock(void);

/* inherited.c */

/* A claim describes sockets of the core, for a forked child to close. Zeros match anything.
 * But an unconnected socket needs the local port to be set, and a connected one the peer's. */
struct warpcm_claim {
	LIST_ENTRY(warpcm_claim) in_all;
	struct warpcm_endpoint {
		union ibv_gid address;
		__be16 port;
	} local, peer;
	const struct ibv_context *context; /* whose closing ends it, or NULL */
	bool accepts;                      /* it has every connection on its local port too */
};

void warpcm_claim_add(struct warpcm_claim *claim);
void warpcm_claim_remove(struct warpcm_claim *claim);
/* Returns a socket address as a GID and a port. A wildcard, or another family than IP's, gives zeros. */
struct warpcm_endpoint warpcm_endpoint_of(const struct sockaddr *address);

/* gid.c */

/* Returns the index of a GID in the port's table, or -1. */
int warpcm_gid_index(const union ibv_gid *gid);

static inline bool is_zero_gid(const union ibv_gid *gid)
{
	return gid->global.subnet_prefix == 0 && gid->global.interface_id == 0;
}

/* events.c */

/* A queue holds the events behind one descriptor that the program waits on. */
struct warpcm_queue;

/* An event is the first member of a block from malloc. */
struct warpcm_event {
	TAILQ_ENTRY(warpcm_event) in_queue, in_source;
	struct warpcm_source *source;
};
TAILQ_HEAD(warpcm_events, warpcm_event);

/* A source is the part of a CQ, QP, SRQ or id that has events. */
struct warpcm_source {
	struct warpcm_queue *queue; /* NULL while its events only wait here */
	struct warpcm_events unread;
	unsigned unread_count;
	unsigned unacked; /* events that the program has read and not acknowledged */
	sem_t *waiter;    /* posted when unacked reaches 0 */
};

/* Returns the descriptor of a new queue, which names it in the calls below, or -1 with errno set. */
int warpcm_queue_open(const char *call);
/* Closes the descriptor. Sources that still use the queue get no more events read. */
void warpcm_queue_close(int fd);
/* Waits as read(2) does on the descriptor, and returns the oldest event, which is then the
 * caller's. It returns NULL and sets errno if the read fails. */
struct warpcm_event *warpcm_queue_take(const char *call, int fd);

/* fd is -1 for no queue. */
void warpcm_source_init(struct warpcm_source *source, int fd);
/* Queues an event. If the source already has limit unread ones, it frees it and returns false. */
bool warpcm_source_push(struct warpcm_source *source, struct warpcm_event *event, unsigned limit);
void warpcm_source_ack(struct warpcm_source *source, unsigned count);
/* Sends the source's unread and later events to another queue, and then waits until those
 * that were read have been acknowledged. */
void warpcm_source_move(struct warpcm_source *source, int fd);
/* Moves the source to no queue, and passes each unread event to discard. */
void warpcm_source_close(struct warpcm_source *source, void (*discard)(void *event));

#endif
