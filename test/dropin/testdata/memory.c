/* Memory regions. */
#include <sys/mman.h>

#include "work.h"

CASE(region_bad_registrations, "")
{
	struct ibv_context *context = open_device();
	struct ibv_pd *pd = MADE(ibv_alloc_pd(context));
	size_t page = sysconf(_SC_PAGESIZE);
	/* Writable, read-only, inaccessible, writable, unmapped, writable. */
	uint8_t *pages = mmap(NULL, 6 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(pages != MAP_FAILED);
	OK(mprotect(pages + page, page, PROT_READ));
	OK(mprotect(pages + 2 * page, page, PROT_NONE));
	OK(munmap(pages + 4 * page, page));

	NOT_MADE(ibv_reg_mr(pd, pages + 3 * page, 3 * page, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	NOT_MADE(ibv_reg_mr(pd, pages + 4 * page - 1, 2, 0), EFAULT);
	NOT_MADE(ibv_reg_mr(pd, NULL, page, 0), EFAULT);
	NOT_MADE(ibv_reg_mr(pd, pages + 2 * page, page, 0), EFAULT);
	NOT_MADE(ibv_reg_mr(pd, pages, page + 1, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	NOT_MADE(ibv_reg_mr(pd, pages, page, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	NOT_MADE(ibv_reg_mr(pd, pages, page, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
	NOT_MADE(ibv_reg_mr(pd, pages, page, 1 << 15), EINVAL);
	NOT_MADE(ibv_reg_mr(pd, pages, SIZE_MAX, 0), EINVAL);

	struct ibv_mr *mr = MADE(ibv_reg_mr(pd, pages + 1, 2 * page - 1, IBV_ACCESS_REMOTE_READ));
	CHECK(mr->addr == pages + 1 && mr->pd == pd && mr->context == context);
	EQ(mr->length, 2 * page - 1);
	struct ibv_mr *again = MADE(ibv_reg_mr(pd, pages, page, ALL_ACCESS | IBV_ACCESS_RELAXED_ORDERING));
	CHECK(again->lkey != mr->lkey && again->rkey != mr->rkey);
	OK(ibv_dereg_mr(again));
	OK(ibv_dereg_mr(mr));
	OK(ibv_dealloc_pd(pd));
	OK(ibv_close_device(context));
}

CASE(region_of_constants_is_sent, "")
{
	static const char text[] = "in a read-only segment";
	struct pair pair = {0};
	pair_open(&pair);
	struct ibv_mr *mr = MADE(ibv_reg_mr(pair.a.pd, (void *)text, sizeof(text), 0));
	struct work work = work_at(1, IBV_WR_SEND, &pair.a, NULL, 0, 0);
	work.sge = (struct ibv_sge){(uintptr_t)text, sizeof(text), mr->lkey};
	POST_RECV(2, &pair.b, sge_at(&pair.b, 0, 100));
	POST(&pair.a, &work, 1);
	EXPECT_DONE(pair.a.send_cq, 1, IBV_WC_SEND);
	EXPECT_DONE(pair.b.recv_cq, 2, IBV_WC_RECV);
	SAME_BYTES(pair.b.buffer, text, sizeof(text));
	OK(ibv_dereg_mr(mr));
	pair_close(&pair);
}

/* Both keys of a region with an IOVA take addresses that count from it. */
CASE(region_with_iova, "by-number")
{
	static const uint64_t iovas[] = {0, 0x10000, 0xffff800000000000};
	struct pair pair = {0};
	struct end *a = &pair.a, *b = &pair.b;
	pair_open(&pair);
	for (size_t i = 0; i < COUNT(iovas); i++) {
		row("IOVA %#llx", (unsigned long long)iovas[i]);
		struct ibv_mr *local = MADE(ibv_reg_mr_iova(a->pd, a->buffer, 4096, iovas[i], ALL_ACCESS));
		struct ibv_mr *remote = MADE(ibv_reg_mr_iova2(b->pd, b->buffer, 4096, iovas[i], ALL_ACCESS));
		fill(a->buffer + 100, 50, i);
		struct work chain[] = {work_at(1, IBV_WR_RDMA_WRITE, a, b, 0, 0), work_at(2, IBV_WR_SEND, a, b, 0, 0),
				       work_at(3, IBV_WR_RDMA_READ, a, b, 0, 0)};
		for (size_t j = 0; j < COUNT(chain); j++) {
			chain[j].sge = (struct ibv_sge){iovas[i] + (j < 2 ? 100 : 300), 50, local->lkey};
			chain[j].wr.wr.rdma.remote_addr = iovas[i] + 4046;
			chain[j].wr.wr.rdma.rkey = remote->rkey;
		}
		POST_RECV(4, b, (struct ibv_sge){iovas[i] + 200, 50, remote->lkey});
		POST(a, chain, COUNT(chain));
		for (size_t j = 1; j <= COUNT(chain); j++)
			EXPECT_WC(a->send_cq, j, IBV_WC_SUCCESS);
		EXPECT_DONE(b->recv_cq, 4, IBV_WC_RECV);
		FILLED(b->buffer + 4046, 50, i);
		FILLED(b->buffer + 200, 50, i);
		FILLED(a->buffer + 300, 50, i);
		OK(ibv_dereg_mr(local));
		OK(ibv_dereg_mr(remote));
	}
	pair_close(&pair);
}

CASE(region_deregistered_under_a_receive, "by-number")
{
	struct pair pair = {0};
	struct end *a = &pair.a, *b = &pair.b;
	pair_open(&pair);
	uint8_t memory[100] = {0};
	struct ibv_mr *mr = MADE(ibv_reg_mr(b->pd, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE));
	POST_RECV(1, b, sge_at(b, 0, 100));
	POST_RECV(2, b, (struct ibv_sge){(uintptr_t)mr->addr, 100, mr->lkey});
	POST_RECV(3, b, sge_at(b, 2000, 100));
	OK(ibv_dereg_mr(mr));
	send_message(a, 1);
	POST_AT(2, IBV_WR_SEND, a, NULL, 0, 100);
	EXPECT_DONE(b->recv_cq, 1, IBV_WC_RECV);
	EXPECT_WC(b->recv_cq, 2, IBV_WC_LOC_PROT_ERR);
	EXPECT_WC(b->recv_cq, 3, IBV_WC_WR_FLUSH_ERR);
	FILLED(b->buffer, 100, 1);
	ZEROS(memory, sizeof(memory));
	ZEROS(b->buffer + 100, BUFFER_SIZE - 100);
	pair_close(&pair);
}

/* Programs often deregister before they destroy the QP, with receives still posted. */
CASE(region_deregistered_before_the_flush, "")
{
	struct pair pair = {0};
	pair_open(&pair);
	POST_RECV(1, &pair.b, sge_at(&pair.b, 0, 100));
	OK(ibv_dereg_mr(pair.b.mr));
	pair.b.mr = NULL;
	EXPECT_EMPTY(pair.b.recv_cq);
	EQ(state_of(pair.b.qp), IBV_QPS_RTS);
	OK(rdma_disconnect(pair.b.id));
	EXPECT_WC(pair.b.recv_cq, 1, IBV_WC_WR_FLUSH_ERR);
	pair_close(&pair);
}

/* A card would keep the old pages. Here the request must fail, and the process must live. */
CASE(region_unmapped_while_registered, "")
{
	static const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						     IBV_WR_ATOMIC_FETCH_AND_ADD};
	for (size_t i = 0; i < 4 * COUNT(opcodes); i++) {
		enum ibv_wr_opcode opcode = opcodes[i / 4];
		bool local = i & 1, large = i & 2 && opcode != IBV_WR_ATOMIC_FETCH_AND_ADD;
		uint32_t size = large ? BUFFER_SIZE : 8;
		row("opcode %d, %u bytes, the %s memory", opcode, size, local ? "local" : "remote");
		struct pair pair = {0};
		pair_open(&pair);
		struct end *owner = local ? &pair.a : &pair.b;
		void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		CHECK(pages != MAP_FAILED);
		struct end gone = {.buffer = pages, .mr = MADE(ibv_reg_mr(owner->pd, pages, size, ALL_ACCESS))};
		OK(mprotect(pages, size, PROT_NONE)); /* as munmap, but nothing else can take the addresses */

		struct work work = work_at(1, opcode, local ? &gone : &pair.a, local ? &pair.b : &gone, 0, size);
		POST_RECV(2, &pair.b, sge_at(local ? &pair.b : &gone, 0, size));
		POST(&pair.a, &work, 1);
		AWAIT(state_of(owner->qp) == IBV_QPS_ERR);
		OK(ibv_dereg_mr(gone.mr));
		pair_close(&pair);
		OK(munmap(pages, size));
	}
}
