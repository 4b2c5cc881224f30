/* What the files of libibverbs share with each other. */
#ifndef WARPCM_VERBS_H
#define WARPCM_VERBS_H

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

#include "lock.h"
#include "shared.h"

/* device.c */

/* Reports whether device is the one that ibv_get_device_list gives. */
bool is_our_device(const struct ibv_device *device);
/* The query_port operation of struct verbs_context, which fills size bytes of attr. */
int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, size_t size);
/* Its query_device_ex operation, likewise. */
int query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
		    struct ibv_device_attr_ex *attr, size_t size);

/* context.c */

void report_async_event(struct warpcm_source *source, struct ibv_async_event event);
void report_qp_event(struct ibv_qp *qp, enum ibv_event_type type);
void report_srq_event(struct ibv_srq *srq, enum ibv_event_type type);

/* cq.c */

struct cq {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};
	struct warpcm_source events;
	atomic_uint empty_polls; /* in a row */
	atomic_bool armed;       /* so the program means to sleep */

	/* These serve an extended CQ from ibv_start_poll to ibv_end_poll. */
	struct held_lock poller;
	struct ibv_wc current;
};

int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *wc);
int req_notify_cq(struct ibv_cq *cq, int solicited_only);
void report_cq_event(struct ibv_cq *cq);

/* cq_ex.c */

struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr);

/* qp.c */

/* How many calls struct ibv_qp_ex has room for. Each release of the headers may add some. */
enum { WR_CALLS = 32 };

struct qp {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
		struct {
			char fields[offsetof(struct ibv_qp_ex, wr_atomic_cmp_swp)];
			void (*calls[WR_CALLS])(struct ibv_qp_ex *qp);
		} table;
	};
	struct batch *batch; /* NULL unless it has the ibv_wr_* calls */
	struct warpcm_source events;
	bool signal_all;
	struct warpcm_claim incoming, outgoing; /* its connection, if it is made by QP number */
};

struct srq {
	struct ibv_srq ibv;
	struct warpcm_source events;
};

struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);
struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr);
int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* events.c */

/* Gives each queue of a forked child a descriptor of its own, and no events. */
void renew_queues(void);

/* gid.c */

/* Finds the GIDs that an address vector stands for, and returns 0 or an errno. */
int find_route(const char *call, const struct ibv_ah_attr *vector, struct warpcm_route *route);

/* inherited.c */

/* Forgets the sockets of the QPs that were left in a context. */
void remove_claims_of(const struct ibv_context *context);
/* Closes the sockets that a forked child has from its parent's core. */
void close_inherited(void);

/* limits.c */

/* Returns 0 if the process has room for Go's runtime, which would otherwise end it, or else an errno. */
int check_limits(const char *call);

/* load.c */

/* Returns this process's core, or NULL. */
const struct warpcm_core *loaded_core(void);
/* Reports whether the process is exiting, and so is not to hear that its connections close. */
bool exiting(void);
/* Does not return if another thread is ending the process. It is a cancellation point. */
void await_exit(void);

/* port.c */

/* Reports whether WARPCM_FAIL has taken the port down. */
bool port_is_down(void);
/* Has a new context hear of the port's changes, if WARPCM_FAIL is set. It returns 0 or an errno. */
int watch_port(const char *call, struct ibv_context *context);
void unwatch_port(struct ibv_context *context);
void report_port_event(bool active);
/* Gives a forked child a port that is up, and none of its parent's port events. */
void renew_port(void);

/* settings.c */

void log_line(const char *line);

/* signals.c */

/* Puts a relay in front of each of the program's signal handlers, now and from now on. */
void relay_signals(void);
/* Set while this thread loads the core, whose calls of sigaction then go straight to the C library. */
extern __thread bool loading_go;

/* thread.c */

/* Between these two, which nest, the thread is not cancelled and runs none of the program's handlers. */
void begin_section(void);
void end_section(void);
/* Reports whether the thread is between them. */
bool in_section(void);
/* Has end_section unblock the signal. It is for a handler. */
void unblock_later(int number);
/* Makes the thread fit to call core, and returns 0 or an errno. */
int prepare_thread(const char *call, const struct warpcm_core *core);

/* wr.c */

/* Returns 0 if there are ibv_wr_* calls for all these send_ops_flags, or else fails call with EOPNOTSUPP. */
int check_send_ops(const char *call, uint64_t ops);
/* Gives a new QP the ibv_wr_* calls, and returns 0 or an errno. */
int add_batch(const char *call, struct qp *qp, const struct ibv_qp_cap *cap);
void free_batch(struct batch *batch);

#endif
