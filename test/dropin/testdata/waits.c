#include "waits.h"

void wait_open(struct wait *wait, enum wait_kind kind)
{
	static const char *const names[] = {"rdma_get_cm_event", "ibv_get_cq_event", "ibv_get_async_event",
					    "rdma_get_request",  "raccept",          "rrecv"};
	struct ibv_srq_init_attr attr = {.attr = {1, 1, 0}};
	row("%s", names[kind]);
	*wait = (struct wait){.kind = kind};
	OK(rdma_create_id(NULL, &wait->listener, NULL, RDMA_PS_TCP));
	OK(rdma_bind_addr(wait->listener, address(LOOPBACK, 0)));
	OK(rdma_listen(wait->listener, 0));
	wait->pd = MADE(ibv_alloc_pd(wait->listener->verbs));
	wait->pair.b.srq = wait->srq = MADE(ibv_create_srq(wait->pd, &attr));
	pair_open(&wait->pair);
	OK(ibv_req_notify_cq(wait->pair.b.send_cq, 0));
	wait->sockets = sockets_open();
	wait->socket_listener = socket_listen(LOOPBACK, 0);
}

static int get_cm_event(const struct end *end)
{
	struct rdma_cm_event *event;
	if (rdma_get_cm_event(end->id->channel, &event) != 0)
		return -1;
	EQ(event->event, RDMA_CM_EVENT_DISCONNECTED);
	return rdma_ack_cm_event(event);
}

static int get_cq_event(const struct end *end)
{
	struct ibv_cq *cq;
	void *context;
	if (ibv_get_cq_event(end->channel, &cq, &context) != 0)
		return -1;
	CHECK(cq == end->send_cq);
	ibv_ack_cq_events(cq, 1);
	return 0;
}

static int get_async_event(const struct end *end)
{
	struct ibv_async_event event;
	if (ibv_get_async_event(end->pd->context, &event) != 0)
		return -1;
	EQ(event.event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
	ibv_ack_async_event(&event);
	return 0;
}

int wait_call(struct wait *wait)
{
	struct rdma_cm_id *id;
	int fd;
	switch (wait->kind) {
	case WAIT_CM_EVENT:
		return get_cm_event(&wait->pair.b);
	case WAIT_CQ_EVENT:
		return get_cq_event(&wait->pair.b);
	case WAIT_ASYNC_EVENT:
		return get_async_event(&wait->pair.b);
	case WAIT_RACCEPT:
		fd = raccept(wait->socket_listener, NULL, NULL);
		return fd < 0 ? -1 : rclose(fd);
	case WAIT_RRECV:
		return rrecv(wait->sockets.b, &(char){0}, 1, 0) == 1 ? 0 : -1;
	default:
		return rdma_get_request(wait->listener, &id) != 0 ? -1 : rdma_destroy_id(id);
	}
}

void wait_satisfy(struct wait *wait)
{
	switch (wait->kind) {
	case WAIT_CM_EVENT:
		OK(rdma_disconnect(wait->pair.a.id));
		break;
	case WAIT_CQ_EVENT:
		post_at(1, IBV_WR_RDMA_READ, &wait->pair.b, &wait->pair.a, 0, 8);
		break;
	case WAIT_ASYNC_EVENT:
		move_to(wait->pair.b.qp, IBV_QPS_ERR);
		break;
	case WAIT_RACCEPT:
		OK(rclose(socket_connect(LOOPBACK, socket_port(wait->socket_listener))));
		break;
	case WAIT_RRECV:
		send_filled(wait->sockets.a, 1, 1);
		break;
	default:
		end_dial(&wait->caller, LOOPBACK, port_of(wait->listener));
	}
}

void wait_close(struct wait *wait)
{
	if (wait->caller.id)
		end_close(&wait->caller);
	sockets_close(wait->sockets);
	OK(rclose(wait->socket_listener));
	pair_close(&wait->pair);
	OK(ibv_destroy_srq(wait->srq));
	OK(ibv_dealloc_pd(wait->pd));
	OK(rdma_destroy_id(wait->listener));
}
