/* What injected faults do to queues, states, events and the peer. */
#include "process.h"
#include "sockets.h"
#include "work.h"

CASE(fault_in_a_chain, "by-number WARPCM_FAIL=post_send:nth=3,errno=EIO")
{
	struct pair pair = {0};
	pair_open(&pair);
	struct work chain[4];
	for (size_t i = 0; i < COUNT(chain); i++) {
		chain[i] = work_at(i, IBV_WR_RDMA_WRITE, &pair.a, &pair.b, 8 * i, 8);
		chain[i].wr.sg_list = &chain[i].sge;
		chain[i].wr.next = i + 1 < COUNT(chain) ? &chain[i + 1].wr : NULL;
	}
	struct ibv_send_wr *bad = NULL;
	fill(pair.a.buffer, 32, 1);
	EQ(ibv_post_send(pair.a.qp, &chain[0].wr, &bad), EIO);
	CHECK(bad == &chain[2].wr);
	EXPECT_DONE(pair.a.send_cq, 0, IBV_WC_RDMA_WRITE);
	EXPECT_DONE(pair.a.send_cq, 1, IBV_WC_RDMA_WRITE);
	EXPECT_EMPTY(pair.a.send_cq);
	FILLED(pair.b.buffer, 16, 1);
	ZEROS(pair.b.buffer + 16, 16);
	EXCHANGE(&pair, 2);
	pair_close(&pair);
}

/* Posts four Writes, and checks that the third, which is unsignalled, alone gets the status. */
static void check_third_fails(const struct pair *pair, enum ibv_wc_status status)
{
	const struct end *a = &pair->a, *b = &pair->b;
	struct work chain[4];
	for (size_t i = 0; i < COUNT(chain); i++)
		chain[i] = work_at(i, IBV_WR_RDMA_WRITE, a, b, 8 * i, 8);
	chain[2].wr.send_flags = 0;
	fill(a->buffer, 32, 1);
	POST_RECV(10, a, sge_at(a, 100, 8));
	POST(a, chain, COUNT(chain));
	EXPECT_DONE(a->send_cq, 0, IBV_WC_RDMA_WRITE);
	EXPECT_DONE(a->send_cq, 1, IBV_WC_RDMA_WRITE);
	EXPECT_WC(a->send_cq, 2, status);
	EXPECT_WC(a->send_cq, 3, IBV_WC_WR_FLUSH_ERR);
	EXPECT_WC(a->recv_cq, 10, IBV_WC_WR_FLUSH_ERR);
	EQ(state_of(a->qp), IBV_QPS_ERR);
	FILLED(b->buffer, 16, 1);
	ZEROS(b->buffer + 16, 16);
}

CASE(fault_of_a_send, "iwarp by-number WARPCM_FAIL=send:nth=3,status=loc_qp_op_err")
{
	struct pair pair = {0};
	pair_open(&pair);
	check_third_fails(&pair, IBV_WC_LOC_QP_OP_ERR);
	pair_close(&pair);
	CONNECTS();
}

CASE(fault_of_remote_access, "by-number WARPCM_FAIL=send:nth=3,status=rem_access_err")
{
	struct pair pair = {0};
	pair_open(&pair);
	check_third_fails(&pair, IBV_WC_REM_ACCESS_ERR);
	EXPECT_ASYNC(pair.b.qp->context, pair.b.qp, IBV_EVENT_QP_ACCESS_ERR);
	pair_close(&pair);
}

CASE(fault_cuts_a_connection, "iwarp daemon by-number WARPCM_FAIL=cut:requests=2")
{
	struct pair pair = {0};
	pair_open(&pair);
	const struct end *b = &pair.b;
	POST_RECV(20, b, sge_at(b, 100, 8));
	check_third_fails(&pair, IBV_WC_RETRY_EXC_ERR);
	if (by_number) {
		EXPECT_EMPTY(b->recv_cq);
		EQ(state_of(b->qp), IBV_QPS_RTS);
		POST_AT(21, IBV_WR_SEND, b, NULL, 0, 8);
		EXPECT_WC(b->send_cq, 21, IBV_WC_RETRY_EXC_ERR);
	} else {
		OK(rdma_ack_cm_event(TAKE_EVENT(pair.a.id->channel, pair.a.id, RDMA_CM_EVENT_DISCONNECTED)));
		OK(rdma_ack_cm_event(TAKE_EVENT(b->id->channel, b->id, RDMA_CM_EVENT_DISCONNECTED)));
	}
	EXPECT_WC(b->recv_cq, 20, IBV_WC_WR_FLUSH_ERR);
	CHECK(!readable(pair.a.qp->context->async_fd, QUIET_MS));
	pair_close(&pair);
}

CASE(fault_of_a_receive, "iwarp by-number WARPCM_FAIL=recv:nth=2")
{
	struct pair pair = {0};
	pair_open(&pair);
	const struct end *a = &pair.a, *b = &pair.b;
	for (int id = 1; id <= 3; id++)
		POST_RECV(id, b, sge_at(b, 0, 8));
	POST_AT(4, IBV_WR_SEND, a, NULL, 0, 8);
	EXPECT_DONE(b->recv_cq, 1, IBV_WC_RECV);
	EXPECT_EMPTY(b->recv_cq);
	POST_AT(5, IBV_WR_SEND, a, NULL, 0, 8);
	EXPECT_WC(b->recv_cq, 2, IBV_WC_LOC_PROT_ERR);
	EXPECT_WC(b->recv_cq, 3, IBV_WC_WR_FLUSH_ERR);
	EQ(state_of(b->qp), IBV_QPS_ERR);
	pair_close(&pair);
}

CASE(fault_delays_work_and_not_the_post, "by-number WARPCM_FAIL=send:nth=1,delay=1h")
{
	struct pair pair = {0};
	pair_open(&pair);
	const struct end *a = &pair.a, *b = &pair.b;
	fill(a->buffer, 16, 1);
	POST_AT(1, IBV_WR_RDMA_WRITE, a, b, 0, 8);
	POST_AT(2, IBV_WR_RDMA_WRITE, a, b, 8, 8);
	EXPECT_EMPTY(a->send_cq);
	move_to(a->qp, IBV_QPS_ERR);
	EXPECT_WC(a->send_cq, 1, IBV_WC_WR_FLUSH_ERR);
	EXPECT_WC(a->send_cq, 2, IBV_WC_WR_FLUSH_ERR);
	ZEROS(b->buffer, 16);
	pair_close(&pair);
}

CASE(fault_of_resolving_can_be_retried, "daemon WARPCM_FAIL=resolve_addr:times=1;resolve_route:times=1,errno=EIO")
{
	struct rdma_cm_id *id = new_id();
	for (int try = 0; try < 2; try++) {
		OK(rdma_resolve_addr(id, NULL, address(LOOPBACK, PORT), PATIENCE_MS));
		EXPECT_EVENT(id, try ? RDMA_CM_EVENT_ADDR_RESOLVED : RDMA_CM_EVENT_ADDR_ERROR, try ? 0 : -ETIMEDOUT);
	}
	for (int try = 0; try < 2; try++) {
		OK(rdma_resolve_route(id, PATIENCE_MS));
		EXPECT_EVENT(id, try ? RDMA_CM_EVENT_ROUTE_RESOLVED : RDMA_CM_EVENT_ROUTE_ERROR, try ? 0 : -EIO);
	}
	close_id(id);
}

static void expect_port_event(struct ibv_context *context, enum ibv_event_type type)
{
	struct ibv_async_event event;
	CHECK(readable(context->async_fd, PATIENCE_MS));
	OK(ibv_get_async_event(context, &event));
	EQ(event.event_type, type);
	EQ(event.element.port_num, 1);
	ibv_ack_async_event(&event);
}

static enum ibv_port_state port_state(struct ibv_context *context)
{
	struct ibv_port_attr attr;
	OK(ibv_query_port(context, 1, &attr));
	return attr.state;
}

CASE(fault_of_the_port, "by-number WARPCM_FAIL=port_down:for=2s")
{
	struct ibv_context *first = open_device(), *second = open_device(), *unread = open_device();
	EQ(port_state(second), IBV_PORT_DOWN);
	expect_port_event(first, IBV_EVENT_PORT_ERR);
	expect_port_event(first, IBV_EVENT_PORT_ACTIVE);
	expect_port_event(second, IBV_EVENT_PORT_ACTIVE);
	EQ(port_state(second), IBV_PORT_ACTIVE);
	CHECK(readable(unread->async_fd, PATIENCE_MS));
	OK(ibv_close_device(unread));
	OK(ibv_close_device(second));
	OK(ibv_close_device(first));
	CONNECTS();
}

CASE(fault_of_the_port_in_a_child, "no-asan WARPCM_FAIL=port_down")
{
	struct ibv_context *context = open_device();
	pid_t child = fork_child();
	if (child == 0) {
		CHECK(!readable(context->async_fd, 0));
		OK(ibv_dealloc_pd(MADE(ibv_alloc_pd(context))));
		expect_port_event(context, IBV_EVENT_PORT_ERR);
		EQ(port_state(context), IBV_PORT_DOWN);
		OK(ibv_close_device(context));
		_exit(0);
	}
	EQ(reap(child), 0);
	expect_port_event(context, IBV_EVENT_PORT_ERR);
	OK(ibv_close_device(context));
}

CASE(fault_of_socket_calls, "WARPCM_FAIL=create_id:nth=1;bind_addr:nth=1;listen:nth=1;connect:nth=1,event=unreachable")
{
	FAILS(rsocket(AF_INET, SOCK_STREAM, 0), ENOMEM);
	int listener = socket_for(LOOPBACK), caller = socket_for(LOOPBACK);
	FAILS(rbind(listener, AT(LOOPBACK, PORT)), EADDRINUSE);
	OK(rbind(listener, AT(LOOPBACK, PORT)));
	FAILS(rlisten(listener, 1), EADDRINUSE);
	OK(rlisten(listener, 1));
	FAILS(rconnect(caller, AT(LOOPBACK, PORT)), ETIMEDOUT);
	OK(rclose(caller));
	OK(rclose(socket_connect(LOOPBACK, PORT)));
	OK(rclose(listener));
}

static void check_socket_is_lost(int fd)
{
	EQ(await_events(fd, 0), POLLERR | POLLHUP);
	FAILS(rrecv(fd, &(char){0}, 1, 0), ECONNRESET);
}

CASE(fault_cuts_a_socket, "WARPCM_FAIL=cut:bytes=1500")
{
	struct sockets s = sockets_open();
	converse(s);
	send_filled(s.b, 1000, 3);
	check_socket_is_lost(s.a);
	check_socket_is_lost(s.b);
	sockets_close(s);
}
