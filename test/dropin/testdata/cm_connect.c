/* Connecting, rejecting and disconnecting through rdma_cm. */
#include <arpa/inet.h>

#include "work.h"

enum { MAX_PRIVATE_DATA = 252 };

static struct rdma_conn_param *with_data(uint8_t length, unsigned seed)
{
	static uint8_t data[UINT8_MAX];
	struct rdma_conn_param *param = default_param();
	fill(data, length, seed);
	param->private_data = length ? data : NULL;
	param->private_data_len = length;
	return param;
}

/* RoCE may pad private data with zeros. iWARP gives the exact length. */
static void check_data(const struct rdma_cm_event *event, uint8_t length, unsigned seed)
{
	const struct rdma_conn_param *param = &event->param.conn;
	if (is_iwarp())
		EQ(param->private_data_len, length);
	CHECK(param->private_data_len >= length);
	if (param->private_data_len) {
		FILLED(param->private_data, length, seed);
		ZEROS((const uint8_t *)param->private_data + length, param->private_data_len - length);
	}
}

static void prepare(struct end *end, int port)
{
	struct rdma_cm_id *id = new_id();
	resolve(id, LOOPBACK, port);
	end_create(end, id);
}

CASE(connect_fills_in_the_ids, "iwarp daemon")
{
	struct rdma_cm_id *listener = listen_on("0.0.0.0", PORT);
	struct pair pair = {0};
	CHECK(listener->verbs == NULL);
	listener->context = &pair;
	prepare(&pair.a, PORT);
	struct rdma_cm_id *a = pair.a.id;
	EQ(state_of(a->qp), IBV_QPS_INIT);
	struct rdma_conn_param *param = default_param();
	param->initiator_depth = 5;
	param->responder_resources = 3;
	OK(rdma_connect(a, param));

	struct rdma_cm_event *event = TAKE_EVENT(listener->channel, NULL, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct rdma_cm_id *b = event->id;
	CHECK(event->listen_id == listener && b != listener);
	CHECK(b->context == &pair && b->channel == listener->channel && b->verbs == a->verbs);
	EQ(event->status, 0);
	EQ(b->port_num, 1);
	EQ(b->ps, RDMA_PS_TCP);
	EQ(event->param.conn.responder_resources, 5);
	EQ(event->param.conn.initiator_depth, 3);
	SAME_TEXT(ip_of(rdma_get_local_addr(b)), LOOPBACK);
	SAME_TEXT(ip_of(rdma_get_peer_addr(b)), LOOPBACK);
	EQ(port_of(b), PORT);
	end_create(&pair.b, b);
	OK(rdma_accept(b, &event->param.conn));
	OK(rdma_ack_cm_event(event));

	event = TAKE_EVENT(a->channel, a, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(event->listen_id == NULL);
	EQ(event->param.conn.initiator_depth, 5);
	EQ(event->param.conn.responder_resources, 3);
	OK(rdma_ack_cm_event(event));
	EXPECT_EVENT(b, RDMA_CM_EVENT_ESTABLISHED, 0);
	EQ(ntohs(rdma_get_dst_port(a)), PORT);
	CHECK(port_of(a) != 0);
	EQ(ntohs(rdma_get_dst_port(b)), port_of(a));

	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init_attr;
	OK(ibv_query_qp(a->qp, &attr, IBV_QP_STATE | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC, &init_attr));
	EQ(attr.qp_state, IBV_QPS_RTS);
	EQ(attr.max_rd_atomic, 5);
	EQ(attr.max_dest_rd_atomic, 3);
	OK(rdma_destroy_id(listener)); /* its connections go on */
	EXCHANGE(&pair, 1);
	pair_close(&pair);
}

CASE(connect_carries_private_data, "iwarp daemon")
{
	static const uint8_t lengths[] = {0, 1, 56, 196, MAX_PRIVATE_DATA};
	struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT);
	for (size_t i = 0; i < COUNT(lengths); i++) {
		row("%d bytes", lengths[i]);
		struct pair pair = {0};
		prepare(&pair.a, PORT);
		FAILS(rdma_connect(pair.a.id, with_data(MAX_PRIVATE_DATA + 1, 1)), EINVAL);
		OK(rdma_connect(pair.a.id, with_data(lengths[i], 1)));
		with_data(UINT8_MAX, 9); /* the call has copied the data */

		struct rdma_cm_event *event = TAKE_EVENT(listener->channel, NULL, RDMA_CM_EVENT_CONNECT_REQUEST);
		check_data(event, lengths[i], 1);
		end_create(&pair.b, event->id);
		OK(rdma_ack_cm_event(event));
		OK(rdma_migrate_id(pair.b.id, MADE(rdma_create_event_channel())));
		OK(rdma_accept(pair.b.id, with_data(lengths[i], 2)));
		with_data(UINT8_MAX, 9);

		event = TAKE_EVENT(pair.a.id->channel, pair.a.id, RDMA_CM_EVENT_ESTABLISHED);
		check_data(event, lengths[i], 2);
		OK(rdma_ack_cm_event(event));
		EXPECT_EVENT(pair.b.id, RDMA_CM_EVENT_ESTABLISHED, 0);
		pair_close(&pair);
	}
	close_id(listener);
}

CASE(connect_is_rejected_with_data, "iwarp daemon")
{
	static const uint8_t lengths[] = {0, 1, 148};
	struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT);
	for (size_t i = 0; i < COUNT(lengths); i++) {
		row("%d bytes", lengths[i]);
		struct end a = {0};
		end_dial(&a, LOOPBACK, PORT);
		struct rdma_cm_id *request = next_request(listener);
		OK(rdma_reject(request, with_data(lengths[i], 3)->private_data, lengths[i]));
		close_id(request);
		struct rdma_cm_event *event = TAKE_EVENT(a.id->channel, a.id, RDMA_CM_EVENT_REJECTED);
		EQ(event->status, is_iwarp() ? -ECONNREFUSED : REJECT_BY_PEER);
		check_data(event, lengths[i], 3);
		OK(rdma_ack_cm_event(event));
		CHECK(!readable(a.id->channel->fd, QUIET_MS));
		end_close(&a);
	}
	close_id(listener);
}

CASE(connect_finds_no_listener, "iwarp daemon")
{
	struct end a = {0};
	prepare(&a, PORT);
	POST_RECV(1, &a, sge_at(&a, 0, 8));
	OK(rdma_connect(a.id, default_param()));
	EXPECT_REJECTED(a.id, REJECT_NO_LISTENER);
	if (!is_iwarp()) /* librdmacm moves the QP to the error state */
		EXPECT_WC(a.recv_cq, 1, IBV_WC_WR_FLUSH_ERR);
	end_close(&a);
}

CASE(connect_with_default_parameters, "iwarp")
{
	struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT);
	struct rdma_conn_param zeros = {0}, most = {.responder_resources = RDMA_MAX_RESP_RES,
						    .initiator_depth = RDMA_MAX_INIT_DEPTH};
	struct rdma_conn_param *params[] = {NULL, &zeros, &most};
	for (size_t i = 0; i < COUNT(params); i++) {
		row("parameters %zu", i);
		struct pair pair = {0};
		prepare(&pair.a, PORT);
		OK(rdma_connect(pair.a.id, params[i]));
		end_create(&pair.b, next_request(listener));
		OK(rdma_accept(pair.b.id, params[i]));
		EXPECT_EVENT(pair.a.id, RDMA_CM_EVENT_ESTABLISHED, 0);
		EXPECT_EVENT(pair.b.id, RDMA_CM_EVENT_ESTABLISHED, 0);
		/* The passive side may go first, and a read depth of 0 counts as 1. */
		fill(pair.a.buffer, 64, 1);
		POST_AT(1, IBV_WR_RDMA_READ, &pair.b, &pair.a, 0, 64);
		EXPECT_DONE(pair.b.send_cq, 1, IBV_WC_RDMA_READ);
		FILLED(pair.b.buffer, 64, 1);
		pair_close(&pair);
	}
	close_id(listener);
}

CASE(disconnect_reaches_both_ends, "iwarp daemon")
{
	for (int passive = 0; passive < 2; passive++) {
		row("the %s side disconnects", passive ? "passive" : "active");
		struct pair pair = {0};
		pair_open(&pair);
		struct end *first = passive ? &pair.b : &pair.a, *second = passive ? &pair.a : &pair.b;
		POST_RECV(1, first, sge_at(first, 0, 100));
		POST_RECV(2, second, sge_at(second, 0, 100));
		POST_RECV(3, second, sge_at(second, 100, 100));
		send_message(first, 7);
		OK(rdma_disconnect(first->id));
		EXPECT_EVENT(second->id, RDMA_CM_EVENT_DISCONNECTED, 0);
		OK(rdma_disconnect(second->id));
		EXPECT_EVENT(first->id, RDMA_CM_EVENT_DISCONNECTED, 0);

		EXPECT_WC(first->recv_cq, 1, IBV_WC_WR_FLUSH_ERR);
		EXPECT_DONE(second->recv_cq, 2, IBV_WC_RECV);
		FILLED(second->buffer, 100, 7);
		EXPECT_WC(second->recv_cq, 3, IBV_WC_WR_FLUSH_ERR);
		EQ(state_of(first->qp), IBV_QPS_ERR);
		EQ(state_of(second->qp), IBV_QPS_ERR);
		CHECK(!readable(first->id->channel->fd, QUIET_MS) && !readable(second->id->channel->fd, 0));
		CHECK(!readable(first->id->verbs->async_fd, 0));
		pair_close(&pair);
	}
}

CASE(disconnect_by_destroying, "iwarp daemon")
{
	struct pair pair = {0};
	pair_open(&pair);
	POST_RECV(1, &pair.b, sge_at(&pair.b, 0, 8));
	end_close(&pair.a);
	EXPECT_EVENT(pair.b.id, RDMA_CM_EVENT_DISCONNECTED, 0);
	EXPECT_WC(pair.b.recv_cq, 1, IBV_WC_WR_FLUSH_ERR);
	end_close(&pair.b);
}

static void move_as_told(struct end *end, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = {.qp_state = state};
	int mask = 0;
	OK(rdma_init_qp_attr(end->id, &attr, &mask));
	OK(ibv_modify_qp(end->qp, &attr, mask));
	if (!is_iwarp())
		EQ(state_of(end->qp), state);
}

/* Makes a QP that the id knows nothing of, and returns parameters that name it. */
static struct rdma_conn_param *create_own_qp(struct end *end, struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = end_prepare(end, id->verbs);
	end->id = id;
	end->qp = MADE(ibv_create_qp(end->pd, &attr));
	move_as_told(end, IBV_QPS_INIT);
	struct rdma_conn_param *param = with_data(8, 4);
	param->qp_num = end->qp->qp_num;
	return param;
}

CASE(connect_with_own_qps, "iwarp daemon")
{
	struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT), *id = new_id();
	struct pair pair = {0};
	struct end *a = &pair.a, *b = &pair.b;
	resolve(id, LOOPBACK, PORT);
	OK(rdma_connect(id, create_own_qp(a, id)));
	POST_RECV(1, a, sge_at(a, 0, 100));

	struct rdma_conn_param *param = create_own_qp(b, next_request(listener));
	move_as_told(b, IBV_QPS_RTR);
	move_as_told(b, IBV_QPS_RTS);
	OK(rdma_accept(b->id, param));

	struct rdma_cm_event *event =
		TAKE_EVENT(id->channel, id, is_iwarp() ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE);
	check_data(event, 8, 4);
	OK(rdma_ack_cm_event(event));
	if (!is_iwarp()) {
		move_as_told(a, IBV_QPS_RTR);
		move_as_told(a, IBV_QPS_RTS);
		OK(rdma_establish(id));
	}
	EXPECT_EVENT(b->id, RDMA_CM_EVENT_ESTABLISHED, 0);
	CHECK(!readable(id->channel->fd, QUIET_MS) && id->qp == NULL);
	EQ(state_of(a->qp), IBV_QPS_RTS);
	EQ(state_of(b->qp), IBV_QPS_RTS);

	send_message(b, 5);
	EXPECT_DONE(a->recv_cq, 1, IBV_WC_RECV);
	FILLED(a->buffer, 100, 5);
	fill(b->buffer, 64, 6);
	POST_AT(2, IBV_WR_RDMA_READ, a, b, 0, 64);
	EXPECT_DONE(a->send_cq, 2, IBV_WC_RDMA_READ);
	FILLED(a->buffer, 64, 6);
	OK(rdma_disconnect(id));
	EXPECT_EVENT(b->id, RDMA_CM_EVENT_DISCONNECTED, 0);
	pair_close(&pair);
	close_id(listener);
}

CASE(connect_out_of_order, "daemon")
{
	struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT), *id = new_id(), *other;
	struct pair pair = {0};
	row("a new id");
	FAILS(rdma_resolve_route(id, PATIENCE_MS), EINVAL);
	FAILS(rdma_connect(id, default_param()), EINVAL);
	FAILS(rdma_accept(id, default_param()), EINVAL);
	FAILS(rdma_reject(id, NULL, 0), EINVAL);
	FAILS(rdma_disconnect(id), EINVAL);

	row("a listener");
	FAILS(rdma_bind_addr(listener, address(LOOPBACK, 0)), EINVAL);
	FAILS(rdma_resolve_addr(listener, NULL, address(LOOPBACK, PORT), PATIENCE_MS), EINVAL);
	FAILS(rdma_connect(listener, default_param()), EINVAL);
	FAILS(rdma_accept(listener, default_param()), EINVAL);
	FAILS(rdma_get_request(listener, &other), EINVAL);

	row("an id with an address and no route");
	OK(rdma_resolve_addr(id, NULL, address(LOOPBACK, PORT), PATIENCE_MS));
	EXPECT_EVENT(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	end_create(&pair.a, id);
	struct ibv_qp_init_attr attr = {
		.send_cq = pair.a.send_cq, .recv_cq = pair.a.recv_cq, .cap = pair.a.cap, .qp_type = IBV_QPT_RC};
	FAILS(rdma_create_qp(id, pair.a.pd, &attr), EINVAL);
	FAILS(rdma_connect(id, default_param()), EINVAL);
	FAILS(rdma_listen(id, 0), EINVAL);
	other = new_id();
	FAILS(rdma_create_qp(other, pair.a.pd, &attr), EINVAL);
	close_id(other);

	row("a connection");
	OK(rdma_resolve_route(id, PATIENCE_MS));
	EXPECT_EVENT(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	OK(rdma_connect(id, default_param()));
	FAILS(rdma_connect(id, default_param()), EINVAL);
	pair_accept(&pair, listener);
	FAILS(rdma_connect(id, default_param()), EINVAL);
	FAILS(rdma_establish(id), EINVAL);
	FAILS(rdma_accept(pair.b.id, default_param()), EINVAL);
	FAILS(rdma_reject(pair.b.id, NULL, 0), EINVAL);
	EXCHANGE(&pair, 1);
	pair_close(&pair);
	close_id(listener);
}

CASE(disconnect_waits_for_the_last_message_to_be_polled, "iwarp")
{
	enum { MAX_POLL_WAIT_MS = 250 };
	struct pair pair = {0};
	pair_open(&pair);
	POST_RECV(1, &pair.b, sge_at(&pair.b, 0, 100));
	send_message(&pair.a, 1);
	int64_t start = now_ms();
	OK(rdma_disconnect(pair.a.id));
	EXPECT_EVENT(pair.a.id, RDMA_CM_EVENT_DISCONNECTED, 0);
	CHECK(!readable(pair.b.id->channel->fd, QUIET_MS) || now_ms() - start >= MAX_POLL_WAIT_MS);
	EXPECT_DONE(pair.b.recv_cq, 1, IBV_WC_RECV);
	EXPECT_EVENT(pair.b.id, RDMA_CM_EVENT_DISCONNECTED, 0);
	pair_close(&pair);
}
