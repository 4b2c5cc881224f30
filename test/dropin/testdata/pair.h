/* Ids, connections and their events, for the cases. */
#ifndef PAIR_H
#define PAIR_H

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include "check.h"

#define LOOPBACK "127.0.0.1"
/* The ends of the link that a case with the tag "link" has. Nothing listens at the far end. */
#define NEAR_V4 "192.0.2.1"
#define NEAR_V6 "2001:db8::1"
#define NEAR_LINK_LOCAL "fe80::ff:fe00:1"
#define FAR_V4 "192.0.2.2"

enum {
	PORT = 7174, /* each case has a network namespace to itself */
	BUFFER_SIZE = 1 << 16,
	DEPTH = 16,
	MAX_SGE = 4,
	MAX_INLINE = 64,
	ALL_ACCESS =
		IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
	/* The statuses of RDMA_CM_EVENT_REJECTED on RoCE: InfiniBand's reject reasons. */
	REJECT_NO_LISTENER = 8,
	REJECT_BY_PEER = 28,
};

/* Reports whether the device calls itself iWARP. */
bool is_iwarp(void);
struct ibv_context *open_device(void);

/* Returns a socket address, which lasts until the thread's fourth call after this one. */
struct sockaddr *address(const char *ip, int port);
/* Returns the IP address as text, which lasts until the thread's next call. */
const char *ip_of(const struct sockaddr *addr);

/* Checks the channel's next event, and returns it unacknowledged. A NULL id matches any. */
#define TAKE_EVENT(...) (HERE, take_event(__VA_ARGS__))
struct rdma_cm_event *take_event(struct rdma_event_channel *channel, struct rdma_cm_id *id,
				 enum rdma_cm_event_type type);
/* Checks and acknowledges the next event on the id's channel. */
#define EXPECT_EVENT(...) (HERE, expect_event(__VA_ARGS__))
void expect_event(struct rdma_cm_id *id, enum rdma_cm_event_type type, int status);
#define EXPECT_REJECTED(id, reason) EXPECT_EVENT(id, RDMA_CM_EVENT_REJECTED, is_iwarp() ? -ECONNREFUSED : (reason))

/* Returns an id with a channel of its own, which close_id destroys too. */
struct rdma_cm_id *new_id(void);
void close_id(struct rdma_cm_id *id);
struct rdma_cm_id *listen_on(const char *ip, int port);
void resolve(struct rdma_cm_id *id, const char *ip, int port);
int port_of(struct rdma_cm_id *id);
/* Returns the id of the listener's next request, moved to a channel of its own. */
struct rdma_cm_id *next_request(struct rdma_cm_id *listener);

/* One end of a connection. The fields in the first group are choices, for which zero is the default. */
struct end {
	size_t size;         /* of the buffer: BUFFER_SIZE */
	int depth;           /* of each queue: DEPTH */
	bool signal_all;     /* sq_sig_all */
	struct ibv_srq *srq; /* the end then uses the SRQ's PD */

	struct rdma_cm_id *id;
	struct ibv_context *context; /* if the end has opened one, and has no id */
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel; /* of both CQs, whose cq_context is the end */
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_qp *qp;
	struct ibv_qp_cap cap;
	uint8_t *buffer;   /* zeros at first */
	struct ibv_mr *mr; /* the buffer, with ALL_ACCESS */
};

/* Makes all of an end but its id and QP, and returns the attributes for a QP. */
struct ibv_qp_init_attr end_prepare(struct end *end, struct ibv_context *context);
/* Makes an end round an id that has a device. */
void end_create(struct end *end, struct rdma_cm_id *id);
/* Destroys what the end has, and checks that each call succeeds. */
void end_close(struct end *end);

/* Four Reads at a time in each direction, and a Send waits for its receive. */
struct rdma_conn_param *default_param(void);
/* Makes an end and sends its request, without waiting for the answer. */
void end_dial(struct end *end, const char *ip, int port);
/* Makes an end and waits until it is connected. */
void end_connect(struct end *end, const char *ip, int port);
void end_accept(struct end *end, struct rdma_cm_id *listener);

/* Both ends of a connection within this process: a dialled, and b accepted. */
struct pair {
	struct end a, b;
};
void pair_open(struct pair *pair);
/* Accepts the request that a has sent, and waits until both ends are connected. */
void pair_accept(struct pair *pair, struct rdma_cm_id *listener);
void pair_join(struct pair *pair, struct rdma_cm_id *listener, const char *ip);
void pair_close(struct pair *pair);

#endif
