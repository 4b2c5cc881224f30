/* The contract between the C libraries and their Go core, libwarpcm-core.so.
 *
 * C allocates each public struct. The core knows an object by that struct's address,
 * and fails with EINVAL for an address that it does not know. It never loads a pointer that
 * a program may have left unset, or filled with a number: Go's runtime would end the process. */
#ifndef WARPCM_CORE_H
#define WARPCM_CORE_H

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>

/* The device's limits. */
enum {
	WARPCM_MAX_OBJECTS = 1 << 20, /* of each kind */
	WARPCM_MAX_WR = 1 << 15,      /* in a send or receive queue */
	WARPCM_MAX_SRQ_WR = 1 << 17,
	WARPCM_MAX_CQE = (1 << 22) - 1,
	WARPCM_MAX_SGE = 32,
	WARPCM_MAX_INLINE = 1024,
	WARPCM_MAX_READS = 128, /* IRD and ORD */
	WARPCM_MAX_PRIVATE_DATA = 252,
	WARPCM_PORT = 1,
	WARPCM_PKEY = 0xffff,
	/* The dest_qp_num that rdma_init_qp_attr gives. No QP has it: it says that
	 * rdma_cm makes the connection. */
	WARPCM_CM_QP_NUM = 2,
};
#define WARPCM_MAX_MESSAGE (1U << 31)

/* What the environment asks for. */
struct warpcm_settings {
	const char *socket; /* WARPCM_SOCKET, or "" */
	const char *device; /* WARPCM_DEV: the only network port to use, or "" */
	const char *fail;   /* WARPCM_FAIL: the faults to inject, or "" */
	bool embedded;      /* WARPCM_EMBEDDED: use no daemon */
	bool iwarp;         /* WARPCM_IWARP: show the device as iWARP, not RoCE */
	bool log;           /* WARPCM_LOG */
	bool confirm_sends; /* WARPCM_CONFIRM_SENDS: a Send completes only when the peer has received it */
	/* WARPCM_TCP_PORTS: the ports that QP numbers stand for. Both are 0 for any, and -1 if it is not valid. */
	int low_port, high_port;
};

/* The core calls these on any thread. They neither wait nor call the core. */
struct warpcm_verbs_callbacks {
	void (*log)(const char *line);
	void (*cq_event)(struct ibv_cq *cq);
	void (*qp_event)(struct ibv_qp *qp, enum ibv_event_type type);
	void (*srq_event)(struct ibv_srq *srq, enum ibv_event_type type);
	void (*port_event)(bool active);
};

/* The two GIDs that an address vector stands for, and the network port that has the source. */
struct warpcm_route {
	union ibv_gid source, destination;
	uint32_t ifindex;
};

/* An address that an id does not have yet has the family AF_UNSPEC. */
struct warpcm_addresses {
	struct sockaddr_storage local, peer;
};

struct warpcm_cm_event {
	enum rdma_cm_event_type type;
	int status;
	struct warpcm_addresses addresses;
	uint8_t responder_resources, initiator_depth, private_data_len;
	uint8_t private_data[UINT8_MAX + 1]; /* padded with zeros */
};

struct warpcm_cm_callbacks {
	/* Returns the id for a connection request, or NULL to have it rejected. */
	struct rdma_cm_id *(*new_request)(void);
	/* listener is NULL except for RDMA_CM_EVENT_CONNECT_REQUEST. */
	void (*event)(struct rdma_cm_id *id, struct rdma_cm_id *listener, const struct warpcm_cm_event *event);
};

/* An rsocket is a pair of Unix sockets, which the core makes. fd is the program's, and rclose closes
 * it. core_fd is the core's, and is open at least until destroy_socket. */
struct warpcm_socket {
	int fd, core_fd;
};

enum warpcm_socket_state {
	WARPCM_SOCKET_NEW, /* bound or not */
	WARPCM_SOCKET_LISTENING,
	WARPCM_SOCKET_CONNECTING,
	WARPCM_SOCKET_CONNECTED, /* also once the connection has ended */
	WARPCM_SOCKET_FAILED,    /* it could not connect */
};

struct warpcm_socket_status {
	enum warpcm_socket_state state;
	/* The errno of each direction, or 0. It is set before the core shuts that direction of the pair down. */
	int receive_error, send_error;
};

/* The core's one export. Each call returns 0 or an errno, has logged the reason for
 * a failure, and takes a bounded time. No callback names an object after its destroy
 * call has returned. */
struct warpcm_core {
	int (*start)(struct warpcm_settings *settings, struct warpcm_verbs_callbacks *callbacks);
	/* Does nothing, but like any first call on a thread it has the runtime set that thread up. */
	void (*attach_thread)(void);
	/* Closes every connection in order, for a process that is exiting. */
	int (*finish)(void);
	int (*close_device)(struct ibv_context *context);

	/* The create calls read the struct's links to other objects, and fill in its keys and numbers. */
	int (*alloc_pd)(struct ibv_pd *pd);
	int (*dealloc_pd)(struct ibv_pd *pd);
	int (*reg_mr)(struct ibv_mr *mr, uint64_t iova, unsigned access);
	int (*dereg_mr)(struct ibv_mr *mr);

	int (*create_cq)(struct ibv_cq *cq);
	int (*resize_cq)(struct ibv_cq *cq, int cqe);
	int (*destroy_cq)(struct ibv_cq *cq);
	int (*req_notify_cq)(struct ibv_cq *cq, int solicited_only);
	/* Returns the number of entries, or a negative errno. */
	int (*poll_cq)(struct ibv_cq *cq, int room, struct ibv_wc *wc, bool spinning);

	int (*create_srq)(struct ibv_srq *srq, struct ibv_srq_attr *attr);
	int (*modify_srq)(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask);
	int (*query_srq)(struct ibv_srq *srq, struct ibv_srq_attr *attr);
	int (*destroy_srq)(struct ibv_srq *srq);

	int (*create_qp)(struct ibv_qp *qp, struct ibv_qp_cap *cap, bool signal_all);
	int (*modify_qp)(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct warpcm_route *route);
	int (*query_qp)(struct ibv_qp *qp, struct ibv_qp_attr *attr);
	int (*destroy_qp)(struct ibv_qp *qp);

	/* With whole, a failure means that none of the chain has been posted. */
	int (*post_send)(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad, bool whole);
	int (*post_recv)(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
	int (*post_srq_recv)(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

	/* The outcomes of resolving, connecting and disconnecting follow as events. */
	int (*create_id)(struct rdma_cm_id *id, struct warpcm_cm_callbacks *callbacks);
	int (*destroy_id)(struct rdma_cm_id *id);
	int (*query_id)(struct rdma_cm_id *id, struct warpcm_addresses *addresses);
	int (*set_option)(struct rdma_cm_id *id, int name, int value);
	int (*bind_addr)(struct rdma_cm_id *id, struct sockaddr *addr);
	int (*listen)(struct rdma_cm_id *id, int backlog);
	int (*resolve_addr)(struct rdma_cm_id *id, struct sockaddr *src, struct sockaddr *dst, int timeout_ms);
	int (*resolve_route)(struct rdma_cm_id *id, int timeout_ms);
	int (*connect)(struct rdma_cm_id *id, struct rdma_conn_param *param);
	int (*accept)(struct rdma_cm_id *id, struct rdma_conn_param *param);
	int (*reject)(struct rdma_cm_id *id, void *private_data, uint8_t length);
	int (*disconnect)(struct rdma_cm_id *id);

	int (*create_socket)(struct warpcm_socket *socket, int family);
	/* Delivery of what the program has sent goes on in the background. */
	int (*destroy_socket)(struct warpcm_socket *socket);
	int (*query_socket)(struct warpcm_socket *socket, struct warpcm_socket_status *status);
	int (*socket_addresses)(struct warpcm_socket *socket, struct warpcm_addresses *addresses);
	int (*set_socket_option)(struct warpcm_socket *socket, int level, int name, int value);
	int (*get_socket_option)(struct warpcm_socket *socket, int level, int name, int *value);
	int (*bind_socket)(struct warpcm_socket *socket, struct sockaddr *addr);
	/* From now on, each connection is announced by one byte on the program's descriptor. */
	int (*listen_socket)(struct warpcm_socket *socket, int backlog);
	/* Creates the socket of a connection whose byte the caller has read. */
	int (*accept_socket)(struct warpcm_socket *listener, struct warpcm_socket *socket);
	/* Starts to connect. The outcome makes the program's descriptor writable, and signals the
	 * eventfd done, unless that is -1. The caller may close done at any time. */
	int (*connect_socket)(struct warpcm_socket *socket, struct sockaddr *addr, int done);
	/* Precedes shutdown(2) on the program's descriptor. */
	int (*shutdown_socket)(struct warpcm_socket *socket, int how);
};

#endif
