/* Queue pairs: their states, their limits, and what they hold on to. */
#include <signal.h>
#include <sys/wait.h>

#include "process.h"
#include "work.h"

static struct ibv_context *open_unconnected(struct end *end)
{
	struct ibv_context *context = open_device();
	struct ibv_qp_init_attr attr = end_prepare(end, context);
	end->qp = MADE(ibv_create_qp(end->pd, &attr));
	end->cap = attr.cap;
	return context;
}

static int try_send(const struct end *end, struct work work)
{
	struct ibv_send_wr *bad = NULL;
	if (!work.wr.sg_list)
		work.wr.sg_list = &work.sge;
	int error = ibv_post_send(end->qp, &work.wr, &bad);
	CHECK(error == 0 || bad == &work.wr);
	return error;
}

static int try_recv(const struct end *end, uint64_t id)
{
	struct ibv_sge sge = sge_at(end, 0, 100);
	struct ibv_recv_wr wr = {.wr_id = id, .sg_list = &sge, .num_sge = 1}, *bad = NULL;
	int error = ibv_post_recv(end->qp, &wr, &bad);
	CHECK(error == 0 || bad == &wr);
	return error;
}

CASE(qp_query, "")
{
	struct end end = {.signal_all = true};
	struct ibv_context *context = open_unconnected(&end);
	struct ibv_qp *qp = end.qp;
	CHECK(qp->context == context && qp->pd == end.pd && qp->qp_context == &end && qp->srq == NULL);
	CHECK(qp->send_cq == end.send_cq && qp->recv_cq == end.recv_cq);
	CHECK(qp->qp_num > 1 && qp->qp_num < 1 << 24);
	EQ(qp->qp_type, IBV_QPT_RC);
	EQ(qp->state, IBV_QPS_RESET);
	CHECK(end.cap.max_send_wr >= DEPTH && end.cap.max_recv_wr >= DEPTH && end.cap.max_inline_data >= MAX_INLINE);
	CHECK(end.cap.max_send_sge >= MAX_SGE && end.cap.max_recv_sge >= MAX_SGE);

	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_READ};
	struct ibv_qp_init_attr init_attr;
	int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
	OK(ibv_modify_qp(qp, &attr, mask));
	memset(&attr, 0xff, sizeof(attr));
	memset(&init_attr, 0xff, sizeof(init_attr));
	OK(ibv_query_qp(qp, &attr, mask | IBV_QP_CAP, &init_attr));
	EQ(attr.qp_state, IBV_QPS_INIT);
	EQ(attr.port_num, 1);
	EQ(attr.pkey_index, 0);
	EQ(attr.qp_access_flags, IBV_ACCESS_REMOTE_READ);
	SAME_BYTES(&attr.cap, &end.cap, sizeof(end.cap));
	SAME_BYTES(&init_attr.cap, &end.cap, sizeof(end.cap));
	CHECK(init_attr.send_cq == end.send_cq && init_attr.recv_cq == end.recv_cq && init_attr.srq == NULL);
	CHECK(init_attr.qp_context == &end && init_attr.qp_type == IBV_QPT_RC && init_attr.sq_sig_all);

	/* The extended call, and queues of depth 0 as qperf asks for. */
	struct ibv_qp_init_attr_ex extended = {.send_cq = end.send_cq,
					       .recv_cq = end.send_cq,
					       .qp_type = IBV_QPT_RC,
					       .comp_mask = IBV_QP_INIT_ATTR_PD,
					       .pd = end.pd};
	struct ibv_qp *second = MADE(ibv_create_qp_ex(context, &extended));
	CHECK(second->qp_num != qp->qp_num);
	OK(ibv_destroy_qp(second));
	init_attr.recv_cq = NULL;
	NOT_MADE(ibv_create_qp(end.pd, &init_attr), EINVAL);
	end_close(&end);
	OK(ibv_close_device(context));
}

CASE(qp_bad_transitions, "")
{
	struct end end = {0};
	struct ibv_context *context = open_unconnected(&end);
	int init_mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
	int rts_mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		       IBV_QP_TIMEOUT;
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTS, .port_num = 1};
	EQ(ibv_modify_qp(end.qp, &attr, rts_mask), EINVAL);
	attr.qp_state = IBV_QPS_INIT;
	EQ(ibv_modify_qp(end.qp, &attr, init_mask & ~IBV_QP_PORT), EINVAL);
	EQ(ibv_modify_qp(end.qp, &attr, init_mask | IBV_QP_SQ_PSN), EINVAL);
	attr.port_num = 2;
	EQ(ibv_modify_qp(end.qp, &attr, init_mask), EINVAL);
	EQ(state_of(end.qp), IBV_QPS_RESET);
	EQ(try_recv(&end, 1), EINVAL);
	EQ(try_send(&end, work_at(1, IBV_WR_SEND, &end, NULL, 0, 8)), EINVAL);

	move_to(end.qp, IBV_QPS_INIT);
	EQ(try_send(&end, work_at(1, IBV_WR_SEND, &end, NULL, 0, 8)), EINVAL);
	attr.qp_state = IBV_QPS_RTS;
	EQ(ibv_modify_qp(end.qp, &attr, rts_mask), EINVAL);
	attr.qp_state = IBV_QPS_RTR;
	EQ(ibv_modify_qp(end.qp, &attr, IBV_QP_STATE), EINVAL);
	move_to(end.qp, IBV_QPS_ERR);
	attr = (struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .port_num = 1};
	EQ(ibv_modify_qp(end.qp, &attr, init_mask), EINVAL);
	EXPECT_EMPTY(end.send_cq);
	end_close(&end);
	OK(ibv_close_device(context));
}

static void check_error_state_flushes(const struct end *end)
{
	POST_RECV(1, end, sge_at(end, 0, 8));
	POST_RECV(2, end, sge_at(end, 0, 8));
	move_to(end->qp, IBV_QPS_ERR);
	POST_RECV(3, end, sge_at(end, 0, 8));
	for (uint64_t id = 1; id <= 3; id++)
		EQ(EXPECT_WC(end->recv_cq, id, IBV_WC_WR_FLUSH_ERR).qp_num, end->qp->qp_num);
	/* Programs drain a QP with one last request, which need not be signalled. */
	for (uint64_t id = 0; id < (uint64_t)3 * DEPTH; id++) {
		struct work work = work_at(id, IBV_WR_RDMA_WRITE, end, end, 0, 8);
		work.wr.send_flags = id % 2 ? IBV_SEND_SIGNALED : 0;
		POST(end, &work, 1);
		EXPECT_WC(end->send_cq, id, IBV_WC_WR_FLUSH_ERR);
	}
	EXPECT_EMPTY(end->recv_cq);
	CHECK(!readable(end->pd->context->async_fd, 0));
}

CASE(qp_error_state_flushes, "iwarp")
{
	struct end end = {0};
	struct pair pair = {0};
	row("an unconnected QP");
	struct ibv_context *context = open_unconnected(&end);
	move_to(end.qp, IBV_QPS_INIT);
	check_error_state_flushes(&end);
	end_close(&end);
	OK(ibv_close_device(context));

	row("a connected QP");
	pair_open(&pair);
	EXCHANGE(&pair, 1);
	check_error_state_flushes(&pair.a);
	OK(rdma_disconnect(pair.a.id));
	EXPECT_EVENT(pair.b.id, RDMA_CM_EVENT_DISCONNECTED, 0);
	pair_close(&pair);
}

/* A flush is how a program gets its buffers back from a peer that has hung. */
CASE(qp_error_state_needs_no_peer, "no-asan")
{
	enum { SIZE = 32 << 20 }; /* more than the sockets hold */
	struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT);
	struct end end = {.size = SIZE};
	pid_t peer = fork_child();
	if (peer == 0) {
		end_connect(&end, LOOPBACK, PORT);
		OK(raise(SIGSTOP));
		_exit(1);
	}
	end_accept(&end, listener);
	EQ(waitpid(peer, NULL, WUNTRACED), peer);
	POST_RECV(1, &end, sge_at(&end, 0, 8));
	POST_AT(2, IBV_WR_RDMA_READ, &end, &end, 0, 8);
	POST_AT(3, IBV_WR_SEND, &end, NULL, 0, SIZE);
	move_to(end.qp, IBV_QPS_ERR);
	EXPECT_WC(end.recv_cq, 1, IBV_WC_WR_FLUSH_ERR);
	EXPECT_WC(end.send_cq, 2, IBV_WC_WR_FLUSH_ERR);
	EXPECT_WC(end.send_cq, 3, IBV_WC_WR_FLUSH_ERR);
	end_close(&end);
	OK(kill(peer, SIGKILL));
	EQ(reap(peer), -SIGKILL);
	close_id(listener);
}

CASE(qp_reset_empties_the_queues, "")
{
	struct end end = {0};
	struct ibv_context *context = open_unconnected(&end);
	uint32_t number = end.qp->qp_num;
	for (int round = 0; round < 3; round++) {
		move_to(end.qp, IBV_QPS_INIT);
		for (uint32_t i = 0; i < end.cap.max_recv_wr; i++)
			OK(try_recv(&end, i));
		if (round == 1)
			move_to(end.qp, IBV_QPS_ERR);
		move_to(end.qp, IBV_QPS_RESET);
		EXPECT_EMPTY(end.recv_cq);
	}
	move_to(end.qp, IBV_QPS_INIT);
	OK(try_recv(&end, 77));
	move_to(end.qp, IBV_QPS_ERR);
	EQ(EXPECT_WC(end.recv_cq, 77, IBV_WC_WR_FLUSH_ERR).qp_num, number);

	/* Destroying a QP takes its completions off the CQ. */
	OK(try_recv(&end, 78));
	OK(ibv_destroy_qp(end.qp));
	end.qp = NULL;
	EXPECT_EMPTY(end.recv_cq);
	end_close(&end);
	OK(ibv_close_device(context));
}

CASE(qp_full_queues, "by-number")
{
	struct pair pair = {0};
	struct end *a = &pair.a, *b = &pair.b;
	pair_open(&pair);
	for (uint32_t i = 0; i < b->cap.max_recv_wr; i++)
		OK(try_recv(b, i));
	EQ(try_recv(b, 99), ENOMEM);
	send_message(a, 1);
	EXPECT_DONE(b->recv_cq, 0, IBV_WC_RECV);
	OK(try_recv(b, 99));

	/* A request keeps its place until its completion has been polled. */
	for (uint32_t i = 0; i < a->cap.max_send_wr; i++)
		POST_AT(i, IBV_WR_RDMA_WRITE, a, b, 0, 8);
	EQ(try_send(a, work_at(99, IBV_WR_RDMA_WRITE, a, b, 0, 8)), ENOMEM);
	EXPECT_DONE(a->send_cq, 0, IBV_WC_RDMA_WRITE);
	POST_AT(a->cap.max_send_wr, IBV_WR_RDMA_WRITE, a, b, 0, 8);
	for (uint32_t i = 1; i <= a->cap.max_send_wr; i++)
		EXPECT_DONE(a->send_cq, i, IBV_WC_RDMA_WRITE);
	pair_close(&pair);
}

CASE(qp_chain_stops_at_its_bad_request, "by-number")
{
	struct pair pair = {0};
	struct end *a = &pair.a, *b = &pair.b;
	struct ibv_sge many[64];
	pair_open(&pair);
	CHECK(a->cap.max_send_sge < COUNT(many) && b->cap.max_recv_sge < COUNT(many));
	for (size_t i = 0; i < COUNT(many); i++)
		many[i] = sge_at(b, 0, 100);
	struct ibv_recv_wr receives[] = {
		{1, &receives[1], many, 1}, {2, &receives[2], many, (int)b->cap.max_recv_sge + 1}, {3, NULL, many, 1}};
	struct ibv_recv_wr *bad_receive = NULL;
	EQ(ibv_post_recv(b->qp, receives, &bad_receive), EINVAL);
	CHECK(bad_receive == &receives[1]);

	for (size_t i = 0; i < COUNT(many); i++)
		many[i] = sge_at(a, 0, 8);
	struct ibv_send_wr sends[3], *bad = NULL;
	for (size_t i = 0; i < COUNT(sends); i++) {
		sends[i] = work_at(i + 1, IBV_WR_SEND, a, NULL, 0, 0).wr;
		sends[i].sg_list = many;
		sends[i].next = i + 1 < COUNT(sends) ? &sends[i + 1] : NULL;
	}
	sends[1].num_sge = (int)a->cap.max_send_sge + 1;
	EQ(ibv_post_send(a->qp, sends, &bad), EINVAL);
	CHECK(bad == &sends[1]);
	EXPECT_DONE(a->send_cq, 1, IBV_WC_SEND);
	EXPECT_DONE(b->recv_cq, 1, IBV_WC_RECV);

	struct work work = work_at(4, IBV_WR_SEND, a, NULL, 0, a->cap.max_inline_data + 1);
	work.wr.send_flags |= IBV_SEND_INLINE;
	EQ(try_send(a, work), EINVAL);
	work = work_at(5, IBV_WR_SEND, a, NULL, 0, 8);
	work.wr.num_sge = -1;
	EQ(try_send(a, work), EINVAL);
	int error = try_send(a, work_at(6, 1000, a, NULL, 0, 8));
	CHECK(error == EINVAL || error == EOPNOTSUPP);
	EXCHANGE(&pair, 50); /* nothing else was posted, and the QP is unharmed */
	pair_close(&pair);
}

CASE(objects_in_use_are_busy, "")
{
	struct pair pair = {0};
	struct end *a = &pair.a;
	pair_open(&pair);
	EQ(ibv_destroy_cq(a->send_cq), EBUSY);
	EQ(ibv_destroy_cq(a->recv_cq), EBUSY);
	EQ(ibv_destroy_comp_channel(a->channel), EBUSY);

	struct ibv_pd *pd = MADE(ibv_alloc_pd(a->pd->context));
	struct ibv_mr *mr = MADE(ibv_reg_mr(pd, a->buffer, 8, 0));
	EQ(ibv_dealloc_pd(pd), EBUSY);
	OK(ibv_dereg_mr(mr));
	struct ibv_qp_init_attr attr = {
		.send_cq = a->send_cq, .recv_cq = a->send_cq, .cap = a->cap, .qp_type = IBV_QPT_RC};
	struct ibv_qp *qp = MADE(ibv_create_qp(pd, &attr));
	EQ(ibv_dealloc_pd(pd), EBUSY);
	OK(ibv_destroy_qp(qp));
	struct ibv_srq_init_attr srq_attr = {.attr = {1, 1, 0}};
	attr.srq = MADE(ibv_create_srq(pd, &srq_attr));
	EQ(ibv_dealloc_pd(pd), EBUSY);
	qp = MADE(ibv_create_qp(pd, &attr));
	EQ(ibv_destroy_srq(attr.srq), EBUSY);
	OK(ibv_destroy_qp(qp));
	OK(ibv_destroy_srq(attr.srq));
	OK(ibv_dealloc_pd(pd));
	EXCHANGE(&pair, 1);
	pair_close(&pair);
}
