/* What the files of libibverbs share with each other. */
#ifndef WARPCM_VERBS_H
#define WARPCM_VERBS_H

#include <signal.h>
#include <stddef.h>

#include "shared.h"

/* device.c */

/* Reports whether device is the one that ibv_get_device_list gives. */
bool is_our_device(const struct ibv_device *device);
/* The query_port operation of struct verbs_context, which fills size bytes of attr. */
int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, size_t size);

/* context.c */

void report_qp_event(struct ibv_qp *qp, enum ibv_event_type type);
void report_srq_event(struct ibv_srq *srq, enum ibv_event_type type);

/* cq.c */

int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *wc);
int req_notify_cq(struct ibv_cq *cq, int solicited_only);
void report_cq_event(struct ibv_cq *cq);

/* qp.c */

struct qp {
	struct ibv_qp ibv;
	struct warpcm_source events;
	bool signal_all;
	struct warpcm_claim incoming, outgoing; /* its connection, if it is made by QP number */
};

struct srq {
	struct ibv_srq ibv;
	struct warpcm_source events;
};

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

#endif
