/* Shared receive queues, and asynchronous events. */
#include "process.h"
#include "work.h"

/* Two connections, whose passive ends share an SRQ. Receives go to the first one's buffer. */
struct sharing {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_srq *srq;
	struct ibv_srq_attr attr;
	struct pair pairs[2];
};

static void sharing_open(struct sharing *s)
{
	struct rdma_cm_id *listener = listen_on(LOOPBACK, 0);
	struct ibv_srq_init_attr attr = {.srq_context = s, .attr = {8, 1, 0}};
	*s = (struct sharing){.context = listener->verbs};
	s->pd = MADE(ibv_alloc_pd(s->context));
	s->srq = MADE(ibv_create_srq(s->pd, &attr));
	s->attr = attr.attr;
	CHECK(s->srq->srq_context == s && s->attr.max_wr >= 8 && s->attr.max_sge >= 1);
	for (size_t i = 0; i < COUNT(s->pairs); i++) {
		s->pairs[i].b.srq = s->srq;
		pair_join(&s->pairs[i], listener, LOOPBACK);
	}
	close_id(listener);
}

static void sharing_close(struct sharing *s)
{
	pair_close(&s->pairs[1]);
	pair_close(&s->pairs[0]);
	OK(ibv_destroy_srq(s->srq));
	OK(ibv_dealloc_pd(s->pd));
}

static void post_shared(const struct sharing *s, size_t id)
{
	POST_RECV(id, &s->pairs[0].b, sge_at(&s->pairs[0].b, id * 100, 100));
}

/* Sends on one connection, and checks that the message takes the receive with that id. */
static void consume(const struct sharing *s, size_t connection, size_t id)
{
	const struct pair *pair = &s->pairs[connection];
	send_message(&pair->a, id);
	EQ(EXPECT_DONE(pair->b.recv_cq, id, IBV_WC_RECV).qp_num, pair->b.qp->qp_num);
	FILLED(s->pairs[0].b.buffer + id * 100, 100, id);
}

CASE(srq_serves_two_qps, "iwarp")
{
	struct sharing s;
	sharing_open(&s);
	struct end *b = &s.pairs[0].b;
	for (size_t id = 0; id < s.attr.max_wr; id++)
		post_shared(&s, id);
	struct ibv_sge sge = sge_at(b, 0, 8);
	struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *bad = NULL;
	EQ(ibv_post_srq_recv(s.srq, &wr, &bad), ENOMEM);
	CHECK(bad == &wr);
	EQ(ibv_post_recv(b->qp, &wr, &bad), EINVAL);
	for (size_t id = 0; id < s.attr.max_wr; id++)
		consume(&s, id % 3 == 1, id);

	row("a Send waits for a late receive");
	send_message(&s.pairs[1].a, 5);
	EXPECT_EMPTY(s.pairs[1].b.recv_cq);
	post_shared(&s, 0);
	EXPECT_DONE(s.pairs[1].b.recv_cq, 0, IBV_WC_RECV);
	FILLED(b->buffer, 100, 5);
	sharing_close(&s);
}

CASE(srq_limit, "")
{
	struct sharing s;
	struct ibv_async_event event;
	sharing_open(&s);
	for (size_t id = 0; id < 6; id++)
		post_shared(&s, id);
	struct ibv_srq_attr attr = {.srq_limit = s.attr.max_wr + 1};
	EQ(ibv_modify_srq(s.srq, &attr, IBV_SRQ_LIMIT), EINVAL);
	attr.srq_limit = 4;
	OK(ibv_modify_srq(s.srq, &attr, IBV_SRQ_LIMIT));
	OK(ibv_query_srq(s.srq, &attr));
	EQ(attr.srq_limit, 4);
	EQ(attr.max_wr, s.attr.max_wr);
	EQ(attr.max_sge, s.attr.max_sge);

	consume(&s, 0, 0);
	consume(&s, 1, 1);
	CHECK(!readable(s.context->async_fd, QUIET_MS));
	consume(&s, 0, 2); /* three are left, which is below the limit */
	EXPECT_ASYNC(s.context, s.srq, IBV_EVENT_SRQ_LIMIT_REACHED);
	OK(ibv_query_srq(s.srq, &attr));
	EQ(attr.srq_limit, 0);
	consume(&s, 1, 3);
	CHECK(!readable(s.context->async_fd, QUIET_MS));
	set_nonblocking(s.context->async_fd);
	FAILS(ibv_get_async_event(s.context, &event), EAGAIN);
	sharing_close(&s);
}

CASE(srq_outlives_a_qp, "")
{
	struct sharing s;
	sharing_open(&s);
	post_shared(&s, 0);
	post_shared(&s, 1);
	consume(&s, 1, 0);
	move_to(s.pairs[1].b.qp, IBV_QPS_ERR);
	EXPECT_ASYNC(s.context, s.pairs[1].b.qp, IBV_EVENT_QP_LAST_WQE_REACHED);
	EXPECT_EMPTY(s.pairs[1].b.recv_cq); /* the SRQ's receives are not flushed */
	consume(&s, 0, 1);
	OK(rdma_disconnect(s.pairs[0].b.id));
	EXPECT_ASYNC(s.context, s.pairs[0].b.qp, IBV_EVENT_QP_LAST_WQE_REACHED);
	CHECK(!readable(s.context->async_fd, QUIET_MS));
	sharing_close(&s);
}

CASE(srq_gets_its_places_back_from_a_destroyed_cq, "")
{
	struct sharing s;
	sharing_open(&s);
	struct end *b = &s.pairs[1].b;
	post_shared(&s, 0);
	OK(ibv_req_notify_cq(b->recv_cq, 0));
	send_message(&s.pairs[1].a, 0);
	CHECK(readable(b->channel->fd, PATIENCE_MS));
	pair_close(&s.pairs[1]); /* with the completion still in the CQ */
	for (size_t id = 0; id < s.attr.max_wr; id++)
		post_shared(&s, id);
	pair_close(&s.pairs[0]);
	OK(ibv_destroy_srq(s.srq));
	OK(ibv_dealloc_pd(s.pd));
}

CASE(srq_bad_receive_fails_one_qp, "")
{
	struct sharing s;
	sharing_open(&s);
	struct ibv_sge bad = sge_at(&s.pairs[0].b, BUFFER_SIZE - 99, 100);
	POST_RECV(0, &s.pairs[0].b, bad);
	post_shared(&s, 1);
	send_message(&s.pairs[1].a, 1);
	EXPECT_WC(s.pairs[1].b.recv_cq, 0, IBV_WC_LOC_PROT_ERR);
	consume(&s, 0, 1);
	sharing_close(&s);
}

static void destroy_qp(void *id)
{
	rdma_destroy_qp(id);
}

CASE(async_events_and_destroying_a_qp, "")
{
	struct sharing s;
	struct ibv_async_event event;
	struct task task;
	sharing_open(&s);
	struct end *first = &s.pairs[0].b, *second = &s.pairs[1].b;
	row("an unread event goes with its QP");
	move_to(first->qp, IBV_QPS_ERR);
	CHECK(readable(s.context->async_fd, PATIENCE_MS));
	rdma_destroy_qp(first->id);
	CHECK(!readable(s.context->async_fd, 0));

	row("an unacknowledged event holds its QP");
	move_to(second->qp, IBV_QPS_ERR);
	CHECK(readable(s.context->async_fd, PATIENCE_MS));
	OK(ibv_get_async_event(s.context, &event));
	CHECK(event.element.qp == second->qp);
	task_start(&task, destroy_qp, second->id);
	task_blocked(&task);
	ibv_ack_async_event(&event);
	task_join(&task);
	first->qp = second->qp = NULL;
	sharing_close(&s);
}
