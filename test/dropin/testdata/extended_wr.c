/* The ibv_wr_* calls. */
#include <arpa/inet.h>

#include "extended.h"
#include "process.h"

static void set_sge(struct ibv_qp_ex *qp, const struct end *end, size_t offset, uint32_t length)
{
	ibv_wr_set_sge(qp, end->mr->lkey, (uintptr_t)end->buffer + offset, length);
}

/* Adds a request that counts in the first word of b's buffer how many like it have run. */
static void add_count(struct ibv_qp_ex *qp, const struct pair *pair, uint64_t id)
{
	qp->wr_id = id;
	ibv_wr_atomic_fetch_add(qp, pair->b.mr->rkey, (uintptr_t)pair->b.buffer, 1);
	set_sge(qp, &pair->a, 0, 8);
}

/* Checks that the QP works, that it has no other completion to give, and what the count was. */
static void check_count(struct ibv_qp_ex *qp, const struct pair *pair, uint64_t want)
{
	ibv_wr_start(qp);
	add_count(qp, pair, 999);
	OK(ibv_wr_complete(qp));
	EXPECT_DONE(pair->a.send_cq, 999, IBV_WC_FETCH_ADD);
	EQ(*(uint64_t *)pair->a.buffer, want);
}

CASE(wr_operations, "iwarp")
{
	struct pair pair = {0};
	struct ibv_qp_ex *qp = extended_open(&pair);
	struct end *a = &pair.a, *b = &pair.b;
	uint64_t far = (uintptr_t)b->buffer, *far_words = (uint64_t *)b->buffer, *words = (uint64_t *)a->buffer;
	far_words[0] = 40, far_words[1] = 7;
	for (size_t i = 1; i <= 4; i++) {
		fill(a->buffer + i * 1000, 500, i);
		POST_RECV(i, b, sge_at(b, i * 1000, 500));
	}
	fill(b->buffer + 5000, 500, 5);

	ibv_wr_start(qp);
	qp->wr_id = 1;
	ibv_wr_send(qp);
	ibv_wr_set_sge_list(qp, 2, (struct ibv_sge[]){sge_at(a, 1000, 123), sge_at(a, 1123, 377)});
	qp->wr_id = 2;
	ibv_wr_send_imm(qp, htonl(0x01020304));
	set_sge(qp, a, 2000, 500);
	qp->wr_id = 3;
	ibv_wr_rdma_write_imm(qp, b->mr->rkey, far + 3000, htonl(0x05060708));
	set_sge(qp, a, 3000, 500);
	qp->wr_flags = 0;
	ibv_wr_rdma_write(qp, b->mr->rkey, far + 4000);
	set_sge(qp, a, 4000, 500);
	qp->wr_flags = IBV_SEND_SIGNALED;
	qp->wr_id = 4;
	ibv_wr_send(qp); /* with no data */
	qp->wr_id = 5;
	ibv_wr_rdma_read(qp, b->mr->rkey, far + 5000);
	set_sge(qp, a, 5000, 500);
	qp->wr_id = 6;
	ibv_wr_atomic_fetch_add(qp, b->mr->rkey, far, 2);
	set_sge(qp, a, 0, 8);
	qp->wr_id = 7;
	ibv_wr_atomic_cmp_swp(qp, b->mr->rkey, far + 8, 7, 9);
	set_sge(qp, a, 8, 8);
	EXPECT_EMPTY(b->recv_cq);
	OK(ibv_wr_complete(qp));

	static const enum ibv_wc_opcode opcodes[] = {IBV_WC_SEND,      IBV_WC_SEND,      IBV_WC_RDMA_WRITE, IBV_WC_SEND,
						     IBV_WC_RDMA_READ, IBV_WC_FETCH_ADD, IBV_WC_COMP_SWAP};
	for (size_t i = 0; i < COUNT(opcodes); i++)
		EXPECT_DONE(a->send_cq, i + 1, opcodes[i]);
	EQ(EXPECT_DONE(b->recv_cq, 1, IBV_WC_RECV).wc_flags & IBV_WC_WITH_IMM, 0);
	struct ibv_wc wc = EXPECT_DONE(b->recv_cq, 2, IBV_WC_RECV);
	CHECK(wc.wc_flags & IBV_WC_WITH_IMM && wc.imm_data == htonl(0x01020304) && wc.byte_len == 500);
	EQ(EXPECT_DONE(b->recv_cq, 3, IBV_WC_RECV_RDMA_WITH_IMM).imm_data, htonl(0x05060708));
	EQ(EXPECT_DONE(b->recv_cq, 4, IBV_WC_RECV).byte_len, 0);
	for (size_t i = 1; i <= 4; i++)
		FILLED(b->buffer + i * 1000, 500, i);
	FILLED(a->buffer + 5000, 500, 5);
	CHECK(words[0] == 40 && far_words[0] == 42 && words[1] == 7 && far_words[1] == 9);
	EXCHANGE(&pair, 1); /* by ibv_post_send */
	pair_close(&pair);
}

CASE(wr_inline_is_copied_by_the_setter, "")
{
	struct pair pair = {0};
	struct ibv_qp_ex *qp = extended_open(&pair);
	uint32_t size = pair.a.cap.max_inline_data;
	uint8_t *data = MADE(malloc(size));

	ibv_wr_start(qp);
	for (size_t i = 0; i < DEPTH; i++) {
		POST_RECV(i, &pair.b, sge_at(&pair.b, i * size, size));
		fill(data, size, i);
		ibv_wr_send(qp);
		if (i % 2)
			ibv_wr_set_inline_data(qp, data, size);
		else
			ibv_wr_set_inline_data_list(
				qp, 3, (struct ibv_data_buf[]){{data, i}, {NULL, 0}, {data + i, size - i}});
	}
	free(data);
	OK(ibv_wr_complete(qp));
	for (size_t i = 0; i < DEPTH; i++) {
		EQ(EXPECT_DONE(pair.b.recv_cq, i, IBV_WC_RECV).byte_len, size);
		FILLED(pair.b.buffer + i * size, size, i);
	}
	pair_close(&pair);
}

/* Makes one mistake after a good request, and returns its errno. It returns 0 when there are no more. */
static int make_mistake(struct ibv_qp_ex *qp, const struct end *a, int which)
{
	static struct ibv_sge list[1024];

	switch (which) {
	case 0: /* a second setter */
		set_sge(qp, a, 0, 8);
		return EINVAL;
	case 1:
		ibv_wr_send(qp);
		ibv_wr_set_sge_list(qp, a->cap.max_send_sge + 1, list);
		return EINVAL;
	case 2:
		ibv_wr_send(qp);
		ibv_wr_set_inline_data(qp, list, a->cap.max_inline_data + 1);
		return EINVAL;
	case 3: /* lengths whose sum wraps */
		ibv_wr_send(qp);
		ibv_wr_set_inline_data_list(qp, 2, (struct ibv_data_buf[]){{list, 8}, {list, SIZE_MAX - 3}});
		return EINVAL;
	case 4:
		ibv_wr_rdma_read(qp, 0, 0);
		ibv_wr_set_inline_data(qp, list, 8);
		return EINVAL;
	case 5:
		ibv_wr_send(qp);
		ibv_wr_set_inline_data(qp, NULL, 8);
		return EINVAL;
	case 6:
		ibv_wr_start(qp);
		return EINVAL;
	case 7:
		ibv_wr_local_inv(qp, a->mr->rkey);
		return EOPNOTSUPP;
	case 8:
		ibv_wr_send(qp);
		ibv_wr_set_ud_addr(qp, NULL, 1, 1);
		return EOPNOTSUPP;
	case 9:
		for (int i = 0; i < 100000; i++)
			ibv_wr_send(qp);
		return ENOMEM;
	default:
		return 0;
	}
}

CASE(wr_failed_batch_posts_nothing, "")
{
	struct pair pair = {0};
	struct ibv_qp_ex *qp = extended_open(&pair);
	int i = 0;
	for (;; i++) {
		row("mistake %d", i);
		ibv_wr_start(qp);
		add_count(qp, &pair, 1);
		int error = make_mistake(qp, &pair.a, i);
		if (!error)
			break;
		add_count(qp, &pair, 2);
		EQ(ibv_wr_complete(qp), error);
		check_count(qp, &pair, i);
	}
	row("an abort, an empty batch, and a setter with no request");
	ibv_wr_abort(qp);
	ibv_wr_start(qp);
	OK(ibv_wr_complete(qp));
	ibv_wr_start(qp);
	set_sge(qp, &pair.a, 0, 8);
	EQ(ibv_wr_complete(qp), EINVAL);
	check_count(qp, &pair, i);
	pair_close(&pair);
}

static int post_counts(struct ibv_qp_ex *qp, const struct pair *pair, uint32_t first, uint32_t count)
{
	ibv_wr_start(qp);
	for (uint32_t i = 0; i < count; i++)
		add_count(qp, pair, first + i);
	return ibv_wr_complete(qp);
}

CASE(wr_batch_fits_whole_or_not_at_all, "")
{
	struct pair pair = {.a.depth = 300};
	struct ibv_qp_ex *qp = extended_open(&pair);
	uint32_t depth = pair.a.cap.max_send_wr;
	OK(post_counts(qp, &pair, 0, 10)); /* they keep their places until they are polled */
	EQ(post_counts(qp, &pair, 1000, depth - 9), ENOMEM);
	OK(post_counts(qp, &pair, 10, depth - 10));
	EQ(post_counts(qp, &pair, 1000, 1), ENOMEM);
	for (uint32_t i = 0; i < depth; i++)
		EXPECT_DONE(pair.a.send_cq, i, IBV_WC_FETCH_ADD);
	check_count(qp, &pair, depth);
	pair_close(&pair);
}

static void post_second(void *pair)
{
	OK(post_counts(ibv_qp_to_qp_ex(((struct pair *)pair)->a.qp), pair, 2, 1));
}

CASE(wr_batch_excludes_other_threads, "")
{
	struct pair pair = {0};
	struct ibv_qp_ex *qp = extended_open(&pair);
	struct task task;
	ibv_wr_start(qp);
	add_count(qp, &pair, 0);
	task_start(&task, post_second, &pair);
	task_blocked(&task);
	add_count(qp, &pair, 1);
	OK(ibv_wr_complete(qp));
	task_join(&task);
	for (int i = 0; i < 3; i++)
		EXPECT_DONE(pair.a.send_cq, i, IBV_WC_FETCH_ADD);
	pair_close(&pair);
}

CASE(wr_lock_is_not_inherited, "")
{
	struct pair pair = {0};
	struct ibv_qp_ex *qp = extended_open(&pair);
	ibv_wr_start(qp);
	pid_t child = fork_child();
	if (child == 0) {
		EQ(post_counts(qp, &pair, 0, 1), EINVAL);
		_exit(0);
	}
	EQ(reap(child), 0);
	ibv_wr_abort(qp);
	check_count(qp, &pair, 0);
	pair_close(&pair);
}
