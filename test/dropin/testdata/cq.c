/* Completion queues and their channels. */
#include "process.h"
#include "work.h"

static void take_cq_event(const struct end *end, struct ibv_cq *want)
{
	struct ibv_cq *cq;
	void *context;
	CHECK(readable(end->channel->fd, PATIENCE_MS));
	OK(ibv_get_cq_event(end->channel, &cq, &context));
	CHECK(cq == want && context == end);
}

static void expect_cq_event(const struct end *end, struct ibv_cq *want)
{
	take_cq_event(end, want);
	ibv_ack_cq_events(want, 1);
}

/* Gives b one receive completion, and returns once b has it. */
static void deliver(const struct pair *pair, uint64_t id, unsigned flags)
{
	struct work chain[] = {work_at(id, IBV_WR_SEND, &pair->a, NULL, 0, 8),
			       work_at(id, IBV_WR_RDMA_READ, &pair->a, &pair->b, 8, 8)};
	chain[0].wr.send_flags = flags;
	POST_RECV(id, &pair->b, sge_at(&pair->b, 0, 8));
	POST(&pair->a, chain, COUNT(chain));
	EXPECT_DONE(pair->a.send_cq, id, IBV_WC_RDMA_READ);
}

CASE(cq_notifies_once, "by-number")
{
	struct pair pair = {0};
	struct end *b = &pair.b;
	struct ibv_cq *cq;
	void *context;
	pair_open(&pair);
	set_nonblocking(b->channel->fd);
	deliver(&pair, 1, 0);
	OK(ibv_req_notify_cq(b->recv_cq, 0));
	OK(ibv_req_notify_cq(b->recv_cq, 0));
	CHECK(!readable(b->channel->fd, QUIET_MS)); /* an older entry is no news */
	FAILS(ibv_get_cq_event(b->channel, &cq, &context), EAGAIN);
	deliver(&pair, 2, 0);
	expect_cq_event(b, b->recv_cq);
	deliver(&pair, 3, 0);
	CHECK(!readable(b->channel->fd, QUIET_MS));

	struct ibv_wc wc[4];
	EQ(ibv_poll_cq(b->recv_cq, 0, wc), 0);
	EQ(ibv_poll_cq(b->recv_cq, 2, wc), 2);
	EQ(ibv_poll_cq(b->recv_cq, 2, wc + 2), 1);
	for (int i = 0; i < 3; i++)
		EQ(wc[i].wr_id, i + 1);

	OK(ibv_req_notify_cq(b->send_cq, 0));
	POST_AT(4, IBV_WR_RDMA_WRITE, b, &pair.a, 0, 8);
	expect_cq_event(b, b->send_cq);
	EQ(ibv_poll_cq(b->send_cq, 4, wc), 1);
	pair_close(&pair);
}

CASE(cq_notifies_of_solicited_entries, "iwarp by-number")
{
	struct pair pair = {0};
	struct end *b = &pair.b;
	pair_open(&pair);
	OK(ibv_req_notify_cq(b->recv_cq, 1));
	deliver(&pair, 1, 0);
	CHECK(!readable(b->channel->fd, QUIET_MS));
	deliver(&pair, 2, IBV_SEND_SOLICITED);
	expect_cq_event(b, b->recv_cq);

	row("a request for any entry outranks one for solicited entries");
	OK(ibv_req_notify_cq(b->recv_cq, 0));
	OK(ibv_req_notify_cq(b->recv_cq, 1));
	deliver(&pair, 3, 0);
	expect_cq_event(b, b->recv_cq);

	row("Write with immediate");
	OK(ibv_req_notify_cq(b->recv_cq, 1));
	struct work work = work_at(4, IBV_WR_RDMA_WRITE_WITH_IMM, &pair.a, b, 0, 8);
	work.wr.send_flags = IBV_SEND_SOLICITED;
	POST_RECV(4, b, sge_at(b, 0, 8));
	POST(&pair.a, &work, 1);
	expect_cq_event(b, b->recv_cq);

	row("a failure counts as solicited");
	OK(ibv_req_notify_cq(b->recv_cq, 1));
	POST_RECV(5, b, sge_at(b, 0, 8));
	move_to(b->qp, IBV_QPS_ERR);
	expect_cq_event(b, b->recv_cq);
	for (uint64_t id = 1; id <= 5; id++)
		EXPECT_WC(b->recv_cq, id, id < 5 ? IBV_WC_SUCCESS : IBV_WC_WR_FLUSH_ERR);
	pair_close(&pair);
}

enum { ROUNDS = 500 };

/* Receives as the manual page shows: poll, arm, poll again, and only then sleep. */
static void receive_by_events(const struct end *end, uint64_t id)
{
	struct ibv_wc wc;
	for (bool armed = false; ibv_poll_cq(end->recv_cq, 1, &wc) == 0; armed = !armed) {
		if (armed)
			expect_cq_event(end, end->recv_cq);
		else
			OK(ibv_req_notify_cq(end->recv_cq, 0));
	}
	EQ(wc.status, IBV_WC_SUCCESS);
	FILLED(end->buffer + 1000, 100, id);
	POST_RECV(id + 1, end, sge_at(end, 1000, 100));
}

static void echo(void *end)
{
	for (unsigned i = 0; i < ROUNDS; i++) {
		receive_by_events(end, i);
		send_message(end, i);
	}
}

CASE(cq_loses_no_wakeup, "by-number")
{
	struct pair pair = {0};
	struct task peer;
	pair_open(&pair);
	POST_RECV(0, &pair.a, sge_at(&pair.a, 1000, 100));
	POST_RECV(0, &pair.b, sge_at(&pair.b, 1000, 100));
	task_start(&peer, echo, &pair.b);
	for (unsigned i = 0; i < ROUNDS; i++) {
		send_message(&pair.a, i);
		receive_by_events(&pair.a, i);
	}
	task_join(&peer);
	pair_close(&pair);
}

static void destroy_cq(void *cq)
{
	OK(ibv_destroy_cq(cq));
}

CASE(cq_destroy_waits_for_acknowledgements, "")
{
	struct pair pair = {0};
	struct end *b = &pair.b;
	struct task task;
	pair_open(&pair);
	for (uint64_t id = 0; id < 3; id++) {
		OK(ibv_req_notify_cq(b->recv_cq, 0));
		deliver(&pair, id, 0);
		if (id < 2)
			take_cq_event(b, b->recv_cq);
	}
	CHECK(readable(b->channel->fd, PATIENCE_MS));
	rdma_destroy_qp(b->id);
	b->qp = NULL;
	task_start(&task, destroy_cq, b->recv_cq);
	task_blocked(&task);
	ibv_ack_cq_events(b->recv_cq, 2);
	task_join(&task);
	b->recv_cq = NULL;
	CHECK(!readable(b->channel->fd, 0)); /* the unread event went with the CQ */
	pair_close(&pair);
}

CASE(cq_resize_keeps_entries, "")
{
	struct pair pair = {0};
	struct ibv_device_attr device;
	pair_open(&pair);
	struct ibv_cq *cq = pair.b.recv_cq;
	CHECK(cq->cqe >= 4 * DEPTH && cq->channel == pair.b.channel && cq->cq_context == &pair.b);
	deliver(&pair, 1, 0);
	deliver(&pair, 2, 0);
	OK(ibv_resize_cq(cq, 1000));
	CHECK(cq->cqe >= 1000);
	OK(ibv_query_device(cq->context, &device));
	EQ(ibv_resize_cq(cq, device.max_cqe + 1), EINVAL);
	EXPECT_DONE(cq, 1, IBV_WC_RECV);
	EXPECT_DONE(cq, 2, IBV_WC_RECV);
	pair_close(&pair);
}

CASE(cq_shared_by_all_queues, "")
{
	struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT), *id = new_id();
	struct end shared = {0};
	resolve(id, LOOPBACK, PORT);
	struct ibv_qp_init_attr attr = end_prepare(&shared, id->verbs);
	attr.recv_cq = attr.send_cq;
	OK(rdma_create_qp(id, shared.pd, &attr));
	OK(rdma_connect(id, default_param()));
	struct rdma_cm_id *request = next_request(listener);
	OK(rdma_create_qp(request, shared.pd, &attr));
	OK(rdma_accept(request, default_param()));
	EXPECT_EVENT(id, RDMA_CM_EVENT_ESTABLISHED, 0);
	EXPECT_EVENT(request, RDMA_CM_EVENT_ESTABLISHED, 0);

	/* Each request's id is its QP's number. */
	struct ibv_qp *qps[] = {id->qp, request->qp};
	fill(shared.buffer, 100, 1);
	for (size_t i = 0; i < COUNT(qps); i++) {
		shared.qp = qps[i];
		POST_RECV(shared.qp->qp_num, &shared, sge_at(&shared, 100 + 100 * i, 100));
		POST_AT(shared.qp->qp_num, IBV_WR_SEND, &shared, NULL, 0, 100);
	}
	unsigned seen = 0;
	for (int i = 0; i < 4; i++) {
		struct ibv_wc wc;
		AWAIT(ibv_poll_cq(shared.send_cq, 1, &wc) == 1);
		EQ(wc.status, IBV_WC_SUCCESS);
		EQ(wc.qp_num, wc.wr_id);
		seen |= 1U << (2 * (wc.qp_num == id->qp->qp_num) + (wc.opcode == IBV_WC_RECV));
	}
	EQ(seen, 0xf);
	FILLED(shared.buffer + 100, 100, 1);
	FILLED(shared.buffer + 200, 100, 1);
	rdma_destroy_qp(request);
	close_id(request);
	shared.id = id;
	end_close(&shared);
	close_id(listener);
}
