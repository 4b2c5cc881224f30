#include "pair.h"

#include <arpa/inet.h>

#include "by_number.h"

bool is_iwarp(void)
{
	struct ibv_device **list = MADE(ibv_get_device_list(NULL));
	bool iwarp = MADE(list[0])->transport_type == IBV_TRANSPORT_IWARP;
	ibv_free_device_list(list);
	return iwarp;
}

struct ibv_context *open_device(void)
{
	struct ibv_device **list = MADE(ibv_get_device_list(NULL));
	struct ibv_context *context = MADE(ibv_open_device(MADE(list[0])));
	ibv_free_device_list(list);
	return context;
}

struct sockaddr *address(const char *ip, int port)
{
	static _Thread_local union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	} slots[4];
	static _Thread_local unsigned next;
	unsigned i = next++ % COUNT(slots);
	if (strchr(ip, ':')) {
		slots[i].v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
		EQ(inet_pton(AF_INET6, ip, &slots[i].v6.sin6_addr), 1);
	} else {
		slots[i].v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
		EQ(inet_pton(AF_INET, ip, &slots[i].v4.sin_addr), 1);
	}
	return &slots[i].any;
}

const char *ip_of(const struct sockaddr *addr)
{
	static _Thread_local char text[INET6_ADDRSTRLEN];
	if (addr && addr->sa_family == AF_INET)
		return inet_ntop(AF_INET, &((const struct sockaddr_in *)addr)->sin_addr, text, sizeof(text));
	if (addr && addr->sa_family == AF_INET6)
		return inet_ntop(AF_INET6, &((const struct sockaddr_in6 *)addr)->sin6_addr, text, sizeof(text));
	return "no address";
}

struct rdma_cm_event *take_event(struct rdma_event_channel *channel, struct rdma_cm_id *id,
				 enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	if (!readable(channel->fd, PATIENCE_MS))
		fail("no event came, want %s", rdma_event_str(type));
	OK(rdma_get_cm_event(channel, &event));
	if (event->event != type)
		fail("got %s with status %d, want %s", rdma_event_str(event->event), event->status,
		     rdma_event_str(type));
	if (id && event->id != id)
		fail("%s names another id", rdma_event_str(type));
	return event;
}

void expect_event(struct rdma_cm_id *id, enum rdma_cm_event_type type, int status)
{
	struct rdma_cm_event *event = take_event(id->channel, id, type);
	EQ(event->status, status);
	OK(rdma_ack_cm_event(event));
}

struct rdma_cm_id *new_id(void)
{
	struct rdma_event_channel *channel = MADE(rdma_create_event_channel());
	struct rdma_cm_id *id;
	OK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	return id;
}

void close_id(struct rdma_cm_id *id)
{
	struct rdma_event_channel *channel = id->channel;
	OK(rdma_destroy_id(id));
	rdma_destroy_event_channel(channel);
}

struct rdma_cm_id *listen_on(const char *ip, int port)
{
	struct rdma_cm_id *id = new_id();
	OK(rdma_bind_addr(id, address(ip, port)));
	OK(rdma_listen(id, 0));
	return id;
}

void resolve(struct rdma_cm_id *id, const char *ip, int port)
{
	OK(rdma_resolve_addr(id, NULL, address(ip, port), PATIENCE_MS));
	expect_event(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	OK(rdma_resolve_route(id, PATIENCE_MS));
	expect_event(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
}

int port_of(struct rdma_cm_id *id)
{
	return ntohs(rdma_get_src_port(id));
}

struct rdma_cm_id *next_request(struct rdma_cm_id *listener)
{
	struct rdma_cm_event *event = take_event(listener->channel, NULL, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct rdma_cm_id *id = event->id;
	CHECK(event->listen_id == listener);
	OK(rdma_ack_cm_event(event));
	OK(rdma_migrate_id(id, MADE(rdma_create_event_channel())));
	return id;
}

struct ibv_qp_init_attr end_prepare(struct end *end, struct ibv_context *context)
{
	end->size = end->size ? end->size : BUFFER_SIZE;
	end->depth = end->depth ? end->depth : DEPTH;
	end->pd = end->srq ? end->srq->pd : MADE(ibv_alloc_pd(context));
	end->channel = MADE(ibv_create_comp_channel(context));
	end->send_cq = MADE(ibv_create_cq(context, 4 * end->depth, end, end->channel, 0));
	end->recv_cq = MADE(ibv_create_cq(context, 4 * end->depth, end, end->channel, 0));
	end->buffer = MADE(calloc(1, end->size));
	end->mr = MADE(ibv_reg_mr(end->pd, end->buffer, end->size, ALL_ACCESS));
	return (struct ibv_qp_init_attr){
		.qp_context = end,
		.send_cq = end->send_cq,
		.recv_cq = end->recv_cq,
		.srq = end->srq,
		.cap = {end->depth, end->depth, MAX_SGE, MAX_SGE, MAX_INLINE},
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = end->signal_all,
	};
}

void end_create(struct end *end, struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = end_prepare(end, MADE(id->verbs));
	OK(rdma_create_qp(id, end->pd, &attr));
	end->id = id;
	end->qp = MADE(id->qp);
	end->cap = attr.cap;
}

void end_close(struct end *end)
{
	if (end->id && end->id->qp)
		rdma_destroy_qp(end->id);
	else if (end->qp)
		OK(ibv_destroy_qp(end->qp));
	if (end->mr)
		OK(ibv_dereg_mr(end->mr));
	OK(ibv_destroy_cq(end->send_cq));
	if (end->recv_cq)
		OK(ibv_destroy_cq(end->recv_cq));
	OK(ibv_destroy_comp_channel(end->channel));
	if (!end->srq)
		OK(ibv_dealloc_pd(end->pd));
	if (end->id)
		close_id(end->id);
	if (end->context)
		OK(ibv_close_device(end->context));
	free(end->buffer);
	*end = (struct end){0};
}

struct rdma_conn_param *default_param(void)
{
	static _Thread_local struct rdma_conn_param param;
	param = (struct rdma_conn_param){
		.responder_resources = 4,
		.initiator_depth = 4,
		.retry_count = 7,
		.rnr_retry_count = 7,
	};
	return &param;
}

void end_dial(struct end *end, const char *ip, int port)
{
	struct rdma_cm_id *id = new_id();
	resolve(id, ip, port);
	end_create(end, id);
	OK(rdma_connect(id, default_param()));
}

void end_connect(struct end *end, const char *ip, int port)
{
	end_dial(end, ip, port);
	expect_event(end->id, RDMA_CM_EVENT_ESTABLISHED, 0);
}

void end_accept(struct end *end, struct rdma_cm_id *listener)
{
	end_create(end, next_request(listener));
	OK(rdma_accept(end->id, default_param()));
	expect_event(end->id, RDMA_CM_EVENT_ESTABLISHED, 0);
}

/* On a card, the passive side's event follows only once the active side has read its own. */
void pair_accept(struct pair *pair, struct rdma_cm_id *listener)
{
	end_create(&pair->b, next_request(listener));
	OK(rdma_accept(pair->b.id, default_param()));
	expect_event(pair->a.id, RDMA_CM_EVENT_ESTABLISHED, 0);
	expect_event(pair->b.id, RDMA_CM_EVENT_ESTABLISHED, 0);
}

void pair_join(struct pair *pair, struct rdma_cm_id *listener, const char *ip)
{
	end_dial(&pair->a, ip, port_of(listener));
	pair_accept(pair, listener);
}

void pair_open(struct pair *pair)
{
	if (by_number) {
		pair_open_by_number(pair);
		return;
	}
	struct rdma_cm_id *listener = listen_on(LOOPBACK, 0);
	pair_join(pair, listener, LOOPBACK);
	close_id(listener);
}

void pair_close(struct pair *pair)
{
	end_close(&pair->a);
	end_close(&pair->b);
}
