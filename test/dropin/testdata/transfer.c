/* Work requests that succeed. */
#include <arpa/inet.h>

#include "process.h"
#include "work.h"

enum { LARGE = 1 << 20 };
static const uint32_t sizes[] = {0, 1, 3, 64, 1461, 4096, 65537, LARGE};

static void open_large(struct pair *pair)
{
	*pair = (struct pair){.a.size = LARGE + 64, .b.size = LARGE + 64};
	pair_open(pair);
}

/* Returns once the peer has executed all that was posted before. */
static void settle(const struct end *end, const struct end *peer)
{
	POST_AT(99, IBV_WR_RDMA_READ, end, peer, end->size - 1, 1);
	EXPECT_DONE(end->send_cq, 99, IBV_WC_RDMA_READ);
}

/* Checks the bytes at offset 1, and those on either side, and clears them. */
static void check_arrived(const struct end *end, uint32_t size)
{
	ZEROS(end->buffer, 1);
	FILLED(end->buffer + 1, size, size);
	ZEROS(end->buffer + 1 + size, 32);
	memset(end->buffer + 1, 0, size);
}

CASE(send, "iwarp daemon by-number")
{
	struct pair pair;
	struct end *a = &pair.a, *b = &pair.b;
	open_large(&pair);
	for (size_t i = 0; i < COUNT(sizes); i++) {
		row("%u bytes", sizes[i]);
		fill(a->buffer + 1, sizes[i], sizes[i]);
		POST_RECV(UINT64_MAX - i, b, sge_at(b, 1, LARGE));
		POST_AT(i << 40, IBV_WR_SEND, a, NULL, 1, sizes[i]);
		EQ(EXPECT_DONE(a->send_cq, i << 40, IBV_WC_SEND).qp_num, a->qp->qp_num);
		struct ibv_wc wc = EXPECT_DONE(b->recv_cq, UINT64_MAX - i, IBV_WC_RECV);
		EQ(wc.byte_len, sizes[i]);
		EQ(wc.qp_num, b->qp->qp_num);
		EQ(wc.wc_flags & ~IBV_WC_GRH, 0);
		check_arrived(b, sizes[i]);
	}
	pair_close(&pair);
}

CASE(send_with_immediate, "iwarp daemon by-number")
{
	struct pair pair;
	open_large(&pair);
	for (size_t i = 0; i < COUNT(sizes); i++) {
		row("%u bytes", sizes[i]);
		struct end *a = i % 2 ? &pair.b : &pair.a, *b = i % 2 ? &pair.a : &pair.b;
		fill(a->buffer + 1, sizes[i], sizes[i]);
		/* The value belongs to the first message alone, and takes no receive of its own. */
		struct work chain[] = {work_at(1, IBV_WR_SEND_WITH_IMM, a, NULL, 1, sizes[i]),
				       work_at(2, IBV_WR_SEND, a, NULL, 0, 0)};
		chain[0].wr.imm_data = htonl(i * 0x21020304);
		chain[0].wr.send_flags |= sizes[i] <= MAX_INLINE ? IBV_SEND_INLINE : 0;
		POST_RECV(3, b, sge_at(b, 1, LARGE));
		POST_RECV(4, b, sge_at(b, 0, 0));
		POST(a, chain, COUNT(chain));
		EXPECT_DONE(a->send_cq, 1, IBV_WC_SEND);
		EXPECT_DONE(a->send_cq, 2, IBV_WC_SEND);
		struct ibv_wc wc = EXPECT_DONE(b->recv_cq, 3, IBV_WC_RECV);
		EQ(wc.wc_flags & ~IBV_WC_GRH, IBV_WC_WITH_IMM);
		EQ(ntohl(wc.imm_data), i * 0x21020304);
		EQ(wc.byte_len, sizes[i]);
		EQ(EXPECT_DONE(b->recv_cq, 4, IBV_WC_RECV).wc_flags & ~IBV_WC_GRH, 0);
		check_arrived(b, sizes[i]);
		memset(a->buffer + 1, 0, sizes[i]);
	}
	pair_close(&pair);
}

CASE(write, "iwarp by-number")
{
	struct pair pair;
	struct end *a = &pair.a, *b = &pair.b;
	open_large(&pair);
	POST_RECV(1, b, sge_at(b, 0, 8));
	for (size_t i = 0; i < COUNT(sizes); i++) {
		row("%u bytes", sizes[i]);
		fill(a->buffer + 1, sizes[i], sizes[i]);
		POST_AT(i, IBV_WR_RDMA_WRITE, a, b, 1, sizes[i]);
		EXPECT_DONE(a->send_cq, i, IBV_WC_RDMA_WRITE);
		if (is_iwarp()) /* on RoCE, the completion says that the peer has the data */
			settle(a, b);
		check_arrived(b, sizes[i]);
	}
	EXPECT_EMPTY(b->recv_cq);
	pair_close(&pair);
}

CASE(read, "iwarp by-number")
{
	struct pair pair;
	struct end *a = &pair.a, *b = &pair.b;
	open_large(&pair);
	/* RoCE needs only local write access on the destination. */
	struct ibv_mr *local = MADE(ibv_reg_mr(a->pd, a->buffer, a->size, IBV_ACCESS_LOCAL_WRITE));
	for (size_t i = 0; i < COUNT(sizes); i++) {
		row("%u bytes", sizes[i]);
		fill(b->buffer + 1, sizes[i], sizes[i]);
		struct work work = work_at(i, IBV_WR_RDMA_READ, a, b, 1, sizes[i]);
		work.sge.lkey = local->lkey;
		POST(a, &work, 1);
		EQ(EXPECT_DONE(a->send_cq, i, IBV_WC_RDMA_READ).byte_len, sizes[i]);
		check_arrived(a, sizes[i]);
	}
	row("more Reads than the read depth");
	fill(b->buffer, (size_t)DEPTH * 1000, 1);
	for (size_t i = 0; i < DEPTH; i++)
		POST_AT(i, IBV_WR_RDMA_READ, a, b, i * 1000, 1000);
	for (size_t i = 0; i < DEPTH; i++)
		EXPECT_DONE(a->send_cq, i, IBV_WC_RDMA_READ);
	FILLED(a->buffer, (size_t)DEPTH * 1000, 1);
	OK(ibv_dereg_mr(local));
	pair_close(&pair);
}

CASE(write_with_immediate, "iwarp by-number")
{
	struct pair pair;
	struct end *a = &pair.a, *b = &pair.b;
	open_large(&pair);
	for (size_t i = 0; i < COUNT(sizes); i++) {
		row("%u bytes", sizes[i]);
		struct ibv_recv_wr no_buffer = {.wr_id = i}, *bad;
		if (i % 2)
			OK(ibv_post_recv(b->qp, &no_buffer, &bad));
		else
			POST_RECV(i, b, sge_at(b, LARGE + 40, 16));
		fill(a->buffer + 1, sizes[i], sizes[i]);
		/* The plain Write before it must not count towards its length. */
		struct work chain[] = {work_at(50, IBV_WR_RDMA_WRITE, a, b, LARGE + 32, 8),
				       work_at(i, IBV_WR_RDMA_WRITE_WITH_IMM, a, b, 1, sizes[i])};
		chain[1].wr.imm_data = htonl(0x81020300 + i);
		POST(a, chain, COUNT(chain));
		EXPECT_DONE(a->send_cq, 50, IBV_WC_RDMA_WRITE);
		EXPECT_DONE(a->send_cq, i, IBV_WC_RDMA_WRITE);
		struct ibv_wc wc = EXPECT_DONE(b->recv_cq, i, IBV_WC_RECV_RDMA_WITH_IMM);
		EQ(wc.wc_flags & ~IBV_WC_GRH, IBV_WC_WITH_IMM);
		EQ(ntohl(wc.imm_data), 0x81020300 + i);
		EQ(wc.byte_len, sizes[i]);
		check_arrived(b, sizes[i]);
		ZEROS(b->buffer + LARGE + 40, 16);
	}
	pair_close(&pair);
}

/* Runs an atomic on the word at offset 8, and returns the value that it had. */
static uint64_t run_atomic(const struct pair *pair, enum ibv_wr_opcode opcode, uint64_t compare_add, uint64_t swap)
{
	struct work work = work_at(1, opcode, &pair->a, &pair->b, 8, 8);
	work.wr.wr.atomic.compare_add = compare_add;
	work.wr.wr.atomic.swap = swap;
	POST(&pair->a, &work, 1);
	enum ibv_wc_opcode done = opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? IBV_WC_COMP_SWAP : IBV_WC_FETCH_ADD;
	EQ(EXPECT_DONE(pair->a.send_cq, 1, done).byte_len, 8);
	return ((uint64_t *)pair->a.buffer)[1];
}

CASE(atomics, "iwarp by-number")
{
	struct pair pair = {0};
	pair_open(&pair);
	uint64_t *words = (uint64_t *)pair.b.buffer;
	words[1] = 0x01020304ffffffff;
	EQ(run_atomic(&pair, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 0), 0x01020304ffffffff);
	EQ(words[1], 0x0102030500000000);
	EQ(run_atomic(&pair, IBV_WR_ATOMIC_CMP_AND_SWP, 0, 7), 0x0102030500000000);
	EQ(words[1], 0x0102030500000000);
	EQ(run_atomic(&pair, IBV_WR_ATOMIC_CMP_AND_SWP, 0x0102030500000000, 7), 0x0102030500000000);
	EQ(run_atomic(&pair, IBV_WR_ATOMIC_FETCH_AND_ADD, UINT64_MAX, 0), 7);
	EQ(words[1], 6);
	EQ(words[0] | words[2], 0);

	/* Unsignalled atomics deliver their results too. */
	struct work chain[DEPTH];
	for (size_t i = 0; i < DEPTH; i++) {
		chain[i] = work_at(i, IBV_WR_ATOMIC_FETCH_AND_ADD, &pair.a, &pair.b, 8, 8);
		chain[i].sge = sge_at(&pair.a, 8 * i, 8);
		chain[i].wr.wr.atomic.compare_add = 1;
		chain[i].wr.send_flags = i == DEPTH - 1 ? IBV_SEND_SIGNALED : 0;
	}
	POST(&pair.a, chain, DEPTH);
	EXPECT_DONE(pair.a.send_cq, DEPTH - 1, IBV_WC_FETCH_ADD);
	for (size_t i = 0; i < DEPTH; i++)
		EQ(((uint64_t *)pair.a.buffer)[i], 6 + i);
	pair_close(&pair);
}

CASE(inline_data_is_copied_at_the_post, "by-number")
{
	struct pair pair;
	struct end *a = &pair.a, *b = &pair.b;
	open_large(&pair);
	uint8_t unregistered[MAX_INLINE];
	struct ibv_sge halves[] = {{(uintptr_t)unregistered, 10, 0},
				   {(uintptr_t)unregistered + 10, MAX_INLINE - 10, 0}};
	/* Behind a long Read and a fence, the data cannot leave during the post. */
	struct work chain[] = {work_at(1, IBV_WR_RDMA_READ, a, b, 0, LARGE / 2),
			       work_at(2, IBV_WR_RDMA_WRITE, a, b, LARGE - 200, 0),
			       work_at(3, IBV_WR_SEND, a, b, 0, 0)};
	for (size_t i = 1; i < COUNT(chain); i++) {
		chain[i].wr.sg_list = halves;
		chain[i].wr.num_sge = COUNT(halves);
		chain[i].wr.send_flags |= IBV_SEND_INLINE | IBV_SEND_FENCE;
	}
	POST_RECV(4, b, sge_at(b, LARGE - 100, 100));
	fill(unregistered, MAX_INLINE, 1);
	POST(a, chain, COUNT(chain));
	fill(unregistered, MAX_INLINE, 2);
	EXPECT_DONE(a->send_cq, 1, IBV_WC_RDMA_READ);
	EXPECT_DONE(a->send_cq, 2, IBV_WC_RDMA_WRITE);
	EXPECT_DONE(a->send_cq, 3, IBV_WC_SEND);
	EQ(EXPECT_DONE(b->recv_cq, 4, IBV_WC_RECV).byte_len, MAX_INLINE);
	FILLED(b->buffer + LARGE - 200, MAX_INLINE, 1);
	FILLED(b->buffer + LARGE - 100, MAX_INLINE, 1);
	pair_close(&pair);
}

CASE(unsignalled_work, "by-number")
{
	struct pair pair = {.b.signal_all = true};
	struct end *a = &pair.a, *b = &pair.b;
	pair_open(&pair);
	/* One completion frees the places of all the requests before it. */
	for (unsigned round = 0; round < 10; round++) {
		fill(a->buffer, (size_t)DEPTH * 100, round);
		for (size_t i = 0; i < DEPTH; i++) {
			struct work work = work_at(i, IBV_WR_SEND, a, NULL, i * 100, 100);
			work.wr.send_flags = i == DEPTH - 1 ? IBV_SEND_SIGNALED : 0;
			POST_RECV(i, b, sge_at(b, i * 100, 100));
			POST(a, &work, 1);
		}
		EXPECT_DONE(a->send_cq, DEPTH - 1, IBV_WC_SEND);
		for (size_t i = 0; i < DEPTH; i++)
			EXPECT_DONE(b->recv_cq, i, IBV_WC_RECV);
		FILLED(b->buffer, (size_t)DEPTH * 100, round);
	}
	EXPECT_EMPTY(a->send_cq);

	struct work work = work_at(1, IBV_WR_RDMA_WRITE, b, a, 0, 8);
	work.wr.send_flags = 0;
	POST(b, &work, 1);
	EXPECT_DONE(b->send_cq, 1, IBV_WC_RDMA_WRITE);
	pair_close(&pair);
}

CASE(fence_waits_for_reads, "by-number")
{
	struct pair pair;
	struct end *a = &pair.a, *b = &pair.b;
	open_large(&pair);
	for (unsigned round = 0; round < 5; round++) {
		/* The Write sends back what the Read fetches. */
		fill(b->buffer, LARGE / 2, round);
		struct work chain[] = {work_at(1, IBV_WR_RDMA_READ, a, b, 0, LARGE / 2),
				       work_at(2, IBV_WR_RDMA_WRITE, a, b, 0, LARGE / 2)};
		chain[1].wr.wr.rdma.remote_addr += LARGE / 2;
		chain[1].wr.send_flags |= IBV_SEND_FENCE;
		POST(a, chain, COUNT(chain));
		EXPECT_DONE(a->send_cq, 1, IBV_WC_RDMA_READ);
		EXPECT_DONE(a->send_cq, 2, IBV_WC_RDMA_WRITE);
		settle(a, b);
		FILLED(b->buffer + LARGE / 2, LARGE / 2, round);
	}
	pair_close(&pair);
}

enum { LIST_BYTES = 5008 };

/* Makes a list of pieces that are out of order in memory, one of them empty. */
static void make_list(struct ibv_sge list[MAX_SGE], const struct end *end, uint32_t first)
{
	list[0] = sge_at(end, 30000, first);
	list[1] = sge_at(end, 100, 0);
	list[2] = sge_at(end, 20001, LIST_BYTES - 1 - first);
	list[3] = sge_at(end, 10000, 1);
}

/* Copies the list's bytes, in order, to the start of the buffer. */
static void gather(const struct ibv_sge list[MAX_SGE], const struct end *end)
{
	for (size_t i = 0, at = 0; i < MAX_SGE; at += list[i++].length)
		memcpy(end->buffer + at, end->buffer + (list[i].addr - (uintptr_t)end->buffer), list[i].length);
}

CASE(sge_lists, "by-number")
{
	static const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ};
	struct pair pair = {0};
	struct end *a = &pair.a, *b = &pair.b;
	struct ibv_device_attr device;
	pair_open(&pair);
	OK(ibv_query_device(a->pd->context, &device));
	for (size_t i = 0; i < COUNT(opcodes); i++) {
		row("opcode %d", opcodes[i]);
		struct ibv_sge local[MAX_SGE], remote[MAX_SGE];
		make_list(local, a, 7);
		make_list(remote, b, 3000);
		fill(a->buffer, BUFFER_SIZE, 2 * i);
		fill(b->buffer, BUFFER_SIZE, 2 * i + 1);
		struct ibv_recv_wr receive = {.wr_id = 1, .sg_list = remote, .num_sge = MAX_SGE}, *bad;
		if (opcodes[i] == IBV_WR_SEND)
			OK(ibv_post_recv(b->qp, &receive, &bad));
		struct work work = work_at(2, opcodes[i], a, b, 0, 0);
		work.wr.sg_list = local;
		work.wr.num_sge = MAX_SGE;
		if (opcodes[i] == IBV_WR_RDMA_READ && device.max_sge_rd < MAX_SGE) {
			EQ(device.max_sge_rd, 1); /* which the case "read" covers */
			continue;
		}
		POST(a, &work, 1);
		EXPECT_WC(a->send_cq, 2, IBV_WC_SUCCESS);
		settle(a, b);
		if (opcodes[i] == IBV_WR_SEND) {
			EQ(EXPECT_DONE(b->recv_cq, 1, IBV_WC_RECV).byte_len, LIST_BYTES);
			gather(remote, b);
		}
		gather(local, a);
		SAME_BYTES(b->buffer, a->buffer, LIST_BYTES);
	}
	pair_close(&pair);
}

/* A card looks at no key for a request without bytes. */
CASE(zero_lengths_need_no_keys, "by-number")
{
	static const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
						     IBV_WR_RDMA_READ};
	struct pair pair = {0};
	pair_open(&pair);
	for (size_t i = 0; i < COUNT(opcodes); i++) {
		row("opcode %d", opcodes[i]);
		bool takes_receive = opcodes[i] == IBV_WR_SEND || opcodes[i] == IBV_WR_RDMA_WRITE_WITH_IMM;
		struct ibv_recv_wr receive = {.wr_id = i}, *bad_receive;
		struct ibv_send_wr wr = {.wr_id = i, .opcode = opcodes[i], .send_flags = IBV_SEND_SIGNALED}, *bad;
		if (takes_receive)
			OK(ibv_post_recv(pair.b.qp, &receive, &bad_receive));
		OK(ibv_post_send(pair.a.qp, &wr, &bad));
		EXPECT_WC(pair.a.send_cq, i, IBV_WC_SUCCESS);
		if (takes_receive)
			EQ(EXPECT_WC(pair.b.recv_cq, i, IBV_WC_SUCCESS).byte_len, 0);
	}
	EXCHANGE(&pair, 1);
	pair_close(&pair);
}

CASE(send_waits_for_a_late_receive, "iwarp by-number")
{
	struct pair pair = {0};
	struct end *a = &pair.a, *b = &pair.b;
	pair_open(&pair);
	fill(a->buffer, 3000, 1);
	for (size_t i = 0; i < 3; i++)
		POST_AT(i, IBV_WR_SEND, a, NULL, i * 1000, 1000);
	EXPECT_EMPTY(b->recv_cq);
	sleep_ms(200);
	for (size_t i = 0; i < 3; i++) {
		POST_RECV(i, b, sge_at(b, i * 1000, 1000));
		EXPECT_DONE(b->recv_cq, i, IBV_WC_RECV);
		EXPECT_DONE(a->send_cq, i, IBV_WC_SEND);
	}
	FILLED(b->buffer, 3000, 1);
	pair_close(&pair);
}

/* On a card, the peer's waiting Send does not hold up the responses to our Reads. */
CASE(read_completes_behind_a_waiting_send, "by-number")
{
	struct pair pair = {0};
	struct end *a = &pair.a, *b = &pair.b;
	pair_open(&pair);
	fill(a->buffer, 2000, 1);
	POST_AT(1, IBV_WR_SEND, a, NULL, 0, 1000);
	EXPECT_EMPTY(b->recv_cq);
	POST_AT(2, IBV_WR_RDMA_READ, b, a, 1000, 1000);
	EXPECT_DONE(b->send_cq, 2, IBV_WC_RDMA_READ);
	POST_RECV(3, b, sge_at(b, 0, 1000));
	EXPECT_DONE(b->recv_cq, 3, IBV_WC_RECV);
	FILLED(b->buffer, 2000, 1);
	pair_close(&pair);
}

CASE(write_lands_while_the_target_spins, "by-number")
{
	struct pair pair = {0};
	struct end *a = &pair.a, *b = &pair.b;
	struct ibv_wc wc;
	pair_open(&pair);
	_Atomic uint8_t *last = (_Atomic uint8_t *)&b->buffer[BUFFER_SIZE - 1];
	for (unsigned round = 1; round <= 40; round++) {
		/* The target may have polled before it stopped making calls. */
		for (unsigned i = 0; i < round % 4 * 10; i++)
			EQ(ibv_poll_cq(b->recv_cq, 1, &wc), 0);
		fill(a->buffer, BUFFER_SIZE - 1, round);
		a->buffer[BUFFER_SIZE - 1] = round;
		POST_AT(round, IBV_WR_RDMA_WRITE, a, b, 0, BUFFER_SIZE);
		AWAIT(*last == round);
		FILLED(b->buffer, BUFFER_SIZE - 1, round);
		EXPECT_DONE(a->send_cq, round, IBV_WC_RDMA_WRITE);
	}
	pair_close(&pair);
}
