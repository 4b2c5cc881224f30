/* Work requests that fail, and the status that each gets. */
#include "work.h"

/* The ways to misuse a region, which is AREA_SIZE bytes at offset AREA of a buffer. */
enum fault { BAD_KEY, STALE_KEY, OTHER_PD, BEFORE_START, PAST_END, WRAPS, NO_RIGHT, FAULTS };
static const char *const fault_names[] = {"a bad key",    "a stale key",           "another PD",     "before the start",
					  "past the end", "an address that wraps", "a missing right"};
enum { AREA = 4096, AREA_SIZE = 1024 };

struct misuse {
	struct ibv_pd *other_pd;
	struct ibv_mr *mr;
	uint64_t addr;
	uint32_t lkey, rkey;
};

/* Returns an address and keys that have the fault, for an access of 16 bytes or for an atomic. */
static struct misuse misuse_new(const struct end *end, enum fault fault, unsigned right, bool atomic)
{
	struct misuse misuse = {.other_pd = MADE(ibv_alloc_pd(end->pd->context))};
	unsigned access = fault == NO_RIGHT ? ALL_ACCESS & ~right : ALL_ACCESS;
	if (!(access & IBV_ACCESS_LOCAL_WRITE))
		access = IBV_ACCESS_REMOTE_READ;
	struct ibv_pd *pd = fault == OTHER_PD ? misuse.other_pd : end->pd;
	misuse.mr = MADE(ibv_reg_mr(pd, end->buffer + AREA, AREA_SIZE, access));
	misuse.addr = (uintptr_t)misuse.mr->addr;
	misuse.lkey = misuse.mr->lkey ^ (fault == BAD_KEY ? 0x5a5a5a00 : 0);
	misuse.rkey = misuse.mr->rkey ^ (fault == BAD_KEY ? 0x5a5a5a00 : 0);
	if (fault == STALE_KEY) {
		OK(ibv_dereg_mr(misuse.mr));
		misuse.mr = MADE(ibv_reg_mr(pd, end->buffer + AREA, AREA_SIZE, access));
	} else if (fault == BEFORE_START) {
		misuse.addr -= atomic ? 8 : 1;
	} else if (fault == PAST_END) {
		misuse.addr += atomic ? AREA_SIZE : AREA_SIZE - 15;
	} else if (fault == WRAPS) {
		misuse.addr = UINT64_MAX - 7;
	}
	return misuse;
}

static void misuse_close(struct misuse *misuse)
{
	OK(ibv_dereg_mr(misuse->mr));
	OK(ibv_dealloc_pd(misuse->other_pd));
}

/* Posts a request behind good work and before more, and checks that it alone gets the status. */
static void check_fails_in_order(const struct pair *pair, struct work bad, enum ibv_wc_status status)
{
	const struct end *a = &pair->a, *b = &pair->b;
	fill(a->buffer, 200, 1);
	fill(b->buffer + 200, 100, 2);
	POST_RECV(10, a, sge_at(a, 1000, 100));
	POST_RECV(11, b, sge_at(b, 100, 100));
	struct work chain[] = {work_at(1, IBV_WR_RDMA_WRITE, a, b, 0, 100),
			       work_at(2, IBV_WR_RDMA_READ, a, b, 200, 100), work_at(3, IBV_WR_SEND, a, b, 100, 100),
			       bad, work_at(5, IBV_WR_RDMA_READ, a, b, 200, 100)};
	chain[3].wr.wr_id = 4;
	if (status != IBV_WC_REM_ACCESS_ERR ||
	    bad.wr.opcode != IBV_WR_RDMA_WRITE) /* which is confirmed only if signalled */
		chain[3].wr.send_flags = 0;     /* a failure completes even so */
	POST(a, chain, COUNT(chain));
	EXPECT_DONE(a->send_cq, 1, IBV_WC_RDMA_WRITE);
	EXPECT_DONE(a->send_cq, 2, IBV_WC_RDMA_READ);
	EXPECT_DONE(a->send_cq, 3, IBV_WC_SEND);
	EQ(EXPECT_WC(a->send_cq, 4, status).qp_num, a->qp->qp_num);
	EXPECT_WC(a->send_cq, 5, IBV_WC_WR_FLUSH_ERR);
	EXPECT_WC(a->recv_cq, 10, IBV_WC_WR_FLUSH_ERR);
	EQ(state_of(a->qp), IBV_QPS_ERR);
	EXPECT_DONE(b->recv_cq, 11, IBV_WC_RECV);
	FILLED(b->buffer, 200, 1);
	FILLED(a->buffer + 200, 100, 2);
	ZEROS(a->buffer + 300, BUFFER_SIZE - 300);
	ZEROS(b->buffer + 300, BUFFER_SIZE - 300);
}

static void check_local_faults(enum ibv_wr_opcode opcode)
{
	bool atomic = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD, writes = atomic || opcode == IBV_WR_RDMA_READ;
	for (enum fault fault = 0; fault < (writes ? FAULTS : NO_RIGHT); fault++) {
		row("opcode %d, %s", opcode, fault_names[fault]);
		struct pair pair = {0};
		pair_open(&pair);
		struct misuse misuse = misuse_new(&pair.a, fault, IBV_ACCESS_LOCAL_WRITE, atomic);
		struct work bad = work_at(0, opcode, &pair.a, &pair.b, AREA, 0);
		bad.sge = (struct ibv_sge){misuse.addr, atomic ? 8 : 16, misuse.lkey};
		check_fails_in_order(&pair, bad, IBV_WC_LOC_PROT_ERR);
		misuse_close(&misuse);
		pair_close(&pair);
	}
}

CASE(status_of_bad_local_memory, "by-number")
{
	check_local_faults(IBV_WR_SEND);
	check_local_faults(IBV_WR_RDMA_WRITE);
	check_local_faults(IBV_WR_RDMA_READ);
	check_local_faults(IBV_WR_ATOMIC_FETCH_AND_ADD);
}

CASE(status_of_a_bad_read, "iwarp by-number")
{
	for (enum fault fault = 0; fault < FAULTS; fault++) {
		row("%s", fault_names[fault]);
		struct pair pair = {0};
		pair_open(&pair);
		struct misuse misuse = misuse_new(&pair.b, fault, IBV_ACCESS_REMOTE_READ, false);
		struct work bad = work_at(0, IBV_WR_RDMA_READ, &pair.a, &pair.b, AREA, 16);
		bad.wr.wr.rdma.remote_addr = misuse.addr;
		bad.wr.wr.rdma.rkey = misuse.rkey;
		check_fails_in_order(&pair, bad, IBV_WC_REM_ACCESS_ERR);
		EXPECT_ASYNC(pair.b.pd->context, pair.b.qp, IBV_EVENT_QP_ACCESS_ERR);
		misuse_close(&misuse);
		pair_close(&pair);
	}
}

CASE(status_of_a_bad_atomic, "by-number")
{
	for (enum fault fault = 0; fault < FAULTS; fault++) {
		row("%s", fault_names[fault]);
		struct pair pair = {0};
		pair_open(&pair);
		struct misuse misuse = misuse_new(&pair.b, fault, IBV_ACCESS_REMOTE_ATOMIC, true);
		struct work bad = work_at(0, IBV_WR_ATOMIC_FETCH_AND_ADD, &pair.a, &pair.b, AREA, 8);
		bad.wr.wr.atomic.remote_addr = misuse.addr;
		bad.wr.wr.atomic.rkey = misuse.rkey;
		bad.wr.wr.atomic.compare_add = 1;
		check_fails_in_order(&pair, bad, IBV_WC_REM_ACCESS_ERR);
		misuse_close(&misuse);
		pair_close(&pair);
	}
}

CASE(status_of_a_misaligned_atomic, "by-number")
{
	struct pair pair = {0};
	pair_open(&pair);
	struct work bad = work_at(0, IBV_WR_ATOMIC_CMP_AND_SWP, &pair.a, &pair.b, AREA, 8);
	bad.wr.wr.atomic.remote_addr += 4;
	bad.wr.wr.atomic.swap = 1;
	check_fails_in_order(&pair, bad, IBV_WC_REM_INV_REQ_ERR);
	pair_close(&pair);
}

/* On iWARP, a Write completes before the target has seen it. Either way, events tell both ends. */
static void check_write_is_refused(const struct pair *pair, struct work *write)
{
	const struct end *a = &pair->a, *b = &pair->b;
	fill(a->buffer, 16, 1);
	POST(a, write, 1);
	EXPECT_WC(a->send_cq, write->wr.wr_id, is_iwarp() ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
	EXPECT_ASYNC(b->pd->context, b->qp, IBV_EVENT_QP_ACCESS_ERR);
	EXPECT_ASYNC(a->pd->context, a->qp, IBV_EVENT_QP_FATAL);
	EQ(state_of(a->qp), IBV_QPS_ERR);
	EQ(state_of(b->qp), IBV_QPS_ERR);
	ZEROS(b->buffer, BUFFER_SIZE);
}

CASE(status_of_a_bad_write, "iwarp by-number")
{
	for (enum fault fault = 0; fault < FAULTS; fault++) {
		row("%s", fault_names[fault]);
		struct pair pair = {0};
		pair_open(&pair);
		struct misuse misuse = misuse_new(&pair.b, fault, IBV_ACCESS_REMOTE_WRITE, false);
		struct work bad = work_at(1, IBV_WR_RDMA_WRITE, &pair.a, &pair.b, 0, 16);
		bad.wr.wr.rdma.remote_addr = misuse.addr;
		bad.wr.wr.rdma.rkey = misuse.rkey;
		check_write_is_refused(&pair, &bad);
		misuse_close(&misuse);
		pair_close(&pair);
	}
}

CASE(status_of_a_bad_write_in_order, "by-number")
{
	struct pair pair = {0};
	pair_open(&pair);
	struct work bad = work_at(0, IBV_WR_RDMA_WRITE, &pair.a, &pair.b, AREA, 16);
	bad.wr.wr.rdma.rkey ^= 0x5a5a5a00;
	check_fails_in_order(&pair, bad, IBV_WC_REM_ACCESS_ERR);
	pair_close(&pair);
}

/* The refusal of an unsignalled Write shows in the next completion, whichever request that names. */
CASE(status_of_a_bad_unsignalled_write, "by-number")
{
	struct pair pair = {0};
	struct ibv_wc wc;
	pair_open(&pair);
	struct work chain[] = {work_at(1, IBV_WR_RDMA_WRITE, &pair.a, &pair.b, 0, 16),
			       work_at(2, IBV_WR_RDMA_WRITE, &pair.a, &pair.b, 0, 16)};
	chain[0].wr.wr.rdma.rkey ^= 0x5a5a5a00;
	chain[0].wr.send_flags = 0;
	fill(pair.a.buffer, 16, 1);
	POST(&pair.a, chain, COUNT(chain));
	AWAIT(ibv_poll_cq(pair.a.send_cq, 1, &wc) == 1);
	EQ(wc.status, IBV_WC_REM_ACCESS_ERR);
	ZEROS(pair.b.buffer, 16);
	pair_close(&pair);
}

CASE(status_of_confirmed_sends, "WARPCM_CONFIRM_SENDS=1 by-number")
{
	static const struct {
		enum ibv_wr_opcode opcode;
		uint32_t room, lkey_change, rkey_change;
		enum ibv_wc_status status;
	} rows[] = {
		{IBV_WR_SEND, 15, 0, 0, IBV_WC_REM_INV_REQ_ERR},
		{IBV_WR_SEND_WITH_IMM, 15, 0, 0, IBV_WC_REM_INV_REQ_ERR},
		{IBV_WR_SEND, 16, 0x5a5a5a00, 0, IBV_WC_REM_OP_ERR},
		{IBV_WR_RDMA_WRITE_WITH_IMM, 16, 0, 0x5a5a5a00, IBV_WC_REM_ACCESS_ERR},
	};
	for (size_t i = 0; i < COUNT(rows); i++) {
		row("row %zu", i);
		struct pair pair = {0};
		pair_open(&pair);
		struct ibv_sge receive = sge_at(&pair.b, AREA, rows[i].room);
		struct work chain[] = {work_at(1, IBV_WR_SEND, &pair.a, NULL, 0, 16),
				       work_at(2, rows[i].opcode, &pair.a, &pair.b, 0, 16),
				       work_at(3, IBV_WR_SEND, &pair.a, NULL, 0, 16)};
		receive.lkey ^= rows[i].lkey_change;
		chain[1].wr.wr.rdma.rkey ^= rows[i].rkey_change;
		POST(&pair.a, chain, COUNT(chain));
		EXPECT_EMPTY(pair.a.send_cq); /* until there is a receive */
		POST_RECV(4, &pair.b, sge_at(&pair.b, 0, 16));
		POST_RECV(5, &pair.b, receive);
		EXPECT_DONE(pair.a.send_cq, 1, IBV_WC_SEND);
		EXPECT_WC(pair.a.send_cq, 2, rows[i].status);
		EXPECT_WC(pair.a.send_cq, 3, IBV_WC_WR_FLUSH_ERR);
		pair_close(&pair);
	}
}

/* A bad receive fails when a message reaches it, and not before. */
static void check_receive_fails(const struct pair *pair, struct ibv_sge bad, enum ibv_wc_status status)
{
	const struct end *a = &pair->a, *b = &pair->b;
	POST_RECV(1, b, sge_at(b, 0, 100));
	POST_RECV(2, b, bad);
	POST_RECV(3, b, sge_at(b, 100, 100));
	send_message(a, 1);
	EXPECT_DONE(b->recv_cq, 1, IBV_WC_RECV);
	EQ(state_of(b->qp), IBV_QPS_RTS);
	POST_AT(2, IBV_WR_SEND, a, NULL, 0, 16);
	EQ(EXPECT_WC(b->recv_cq, 2, status).qp_num, b->qp->qp_num);
	EXPECT_WC(b->recv_cq, 3, IBV_WC_WR_FLUSH_ERR);
	EQ(state_of(b->qp), IBV_QPS_ERR);
	if (by_number) /* there, it may take a further request to find out */
		POST_AT(3, IBV_WR_RDMA_READ, a, b, 0, 0);
	AWAIT(state_of(a->qp) == IBV_QPS_ERR);
	FILLED(b->buffer, 100, 1);
}

CASE(status_of_a_bad_receive, "by-number")
{
	for (enum fault fault = 0; fault < FAULTS; fault++) {
		row("%s", fault_names[fault]);
		struct pair pair = {0};
		pair_open(&pair);
		struct misuse misuse = misuse_new(&pair.b, fault, IBV_ACCESS_LOCAL_WRITE, false);
		check_receive_fails(&pair, (struct ibv_sge){misuse.addr, 16, misuse.lkey}, IBV_WC_LOC_PROT_ERR);
		ZEROS(pair.b.buffer + 100, BUFFER_SIZE - 100);
		misuse_close(&misuse);
		pair_close(&pair);
	}
}

CASE(status_of_a_small_receive, "iwarp by-number")
{
	struct pair pair = {0};
	pair_open(&pair);
	check_receive_fails(&pair, sge_at(&pair.b, AREA, 15), IBV_WC_LOC_LEN_ERR);
	ZEROS(pair.b.buffer + AREA + 15, 100);
	pair_close(&pair);
}

/* A QP's access flags refuse what the region would allow. */
CASE(status_of_a_right_that_the_qp_lacks, "by-number")
{
	static const struct {
		enum ibv_wr_opcode opcode;
		unsigned right;
	} rows[] = {
		{IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE},
		{IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ},
		{IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC},
	};
	for (size_t i = 0; i < COUNT(rows); i++) {
		row("opcode %d", rows[i].opcode);
		struct pair pair = {0};
		pair_open(&pair);
		struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTS, .qp_access_flags = ALL_ACCESS & ~rows[i].right};
		OK(ibv_modify_qp(pair.b.qp, &attr, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS));
		for (size_t other = 0; other < COUNT(rows); other++) {
			if (other == i)
				continue;
			POST_AT(other, rows[other].opcode, &pair.a, &pair.b, 64, 8);
			EXPECT_WC(pair.a.send_cq, other, IBV_WC_SUCCESS);
		}
		struct work bad = work_at(9, rows[i].opcode, &pair.a, &pair.b, 0, 8);
		if (rows[i].opcode == IBV_WR_RDMA_WRITE) {
			check_write_is_refused(&pair, &bad);
		} else {
			POST(&pair.a, &bad, 1);
			EXPECT_WC(pair.a.send_cq, 9, IBV_WC_REM_ACCESS_ERR);
		}
		pair_close(&pair);
	}
}
