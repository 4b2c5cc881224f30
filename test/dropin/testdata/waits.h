/* The calls that block, for the cases that interrupt and cancel them. */
#ifndef WAITS_H
#define WAITS_H

#include "sockets.h"
#include "work.h"

enum wait_kind { WAIT_CM_EVENT, WAIT_CQ_EVENT, WAIT_ASYNC_EVENT, WAIT_REQUEST, WAIT_RACCEPT, WAIT_RRECV, WAIT_KINDS };

struct wait {
	enum wait_kind kind;
	struct pair pair;
	struct ibv_pd *pd;
	struct ibv_srq *srq;
	struct rdma_cm_id *listener; /* synchronous */
	struct end caller;
	struct sockets sockets;
	int socket_listener;
};

/* Prepares a wait, and names it as the current row. */
void wait_open(struct wait *wait, enum wait_kind kind);
/* Makes the blocking call, and returns its result. It checks and releases an event that it gets. */
int wait_call(struct wait *wait);
/* Causes the event, once. */
void wait_satisfy(struct wait *wait);
void wait_close(struct wait *wait);

#endif
