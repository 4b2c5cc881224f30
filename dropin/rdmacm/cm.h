/* What the files of librdmacm share with each other. */
#ifndef WARPCM_CM_H
#define WARPCM_CM_H

#include <rdma/rdma_verbs.h>

#include "../verbs/shared.h"

struct cm_id {
	struct rdma_cm_id rdma;
	struct warpcm_source events; /* a listener's include its requests */
	struct warpcm_claim sockets;
	bool listening;
	bool synchronous; /* its channel is its own, and its calls wait for their events */

	/* What the events that have been read have told. */
	bool connected, ended;
	uint8_t responder_resources, initiator_depth;
	struct ibv_sa_path_rec path;

	struct rdma_addrinfo *addrinfo; /* from rdma_resolve_addrinfo */
	bool has_request_qp;            /* a passive endpoint gives each request a QP */
	struct ibv_qp_init_attr request_qp;
};

static inline struct cm_id *own_id(struct rdma_cm_id *id)
{
	return (struct cm_id *)id;
}

/* Turns 0 or an errno into what librdmacm returns: 0, or -1 with errno set. */
static inline int status(int error)
{
	if (error)
		errno = error;
	return error ? -1 : 0;
}

/* devices.c */

/* Gives the id its addresses and, unless the local one is a wildcard, its device. Returns 0 or an errno. */
int set_addresses(struct rdma_cm_id *id, const struct warpcm_addresses *addresses);

/* channel.c */

extern struct warpcm_cm_callbacks cm_callbacks;
/* Sends the id's events to channel, or to one of its own if that is NULL. Returns 0 or an errno. */
int set_channel(struct rdma_cm_id *id, struct rdma_event_channel *channel);
/* Drops the id's unread events, and waits until the others have been acknowledged. */
void close_events(struct rdma_cm_id *id);
/* Queues an event that the core has no part in. Returns 0 or an errno. */
int write_event(const char *call, struct rdma_cm_id *id, int type, int event_status, uint64_t arg);
/* Waits for the next event of a synchronous id, and makes it id->event. Returns 0, or an errno
 * for the wait's failure or the event's. */
int await_event(struct rdma_cm_id *id);

/* Makes a call of the core whose outcome is an event, and gives what librdmacm returns for it. An id
 * that is not synchronous is left alone afterwards, since whoever reads the event may destroy it. */
#define CORE_WITH_EVENT(name, id, ...)                                \
	__extension__({                                               \
		bool waits_ = (id) && own_id(id)->synchronous;        \
		int error_ = CORE(name, id, ##__VA_ARGS__);           \
		status(error_ || !waits_ ? error_ : await_event(id)); \
	})

/* id.c */

/* Returns an id that has no channel yet, or NULL. */
struct rdma_cm_id *new_id(void);
/* Returns 0 if id is one of this process, and else an errno. */
int check_id(struct rdma_cm_id *id);
/* Refuses an address that is not on the one port that the program is confined to. Returns 0 or an errno. */
int check_source(const char *call, const struct sockaddr *addr);

#endif
