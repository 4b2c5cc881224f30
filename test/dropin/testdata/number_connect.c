/* Connecting QPs by number. The cases with the tag "by-number" cover the work that they then do. */
#include "by_number.h"
#include "process.h"

CASE(number_qp_reports_its_attributes, "")
{
	struct pair pair = {0};
	end_open(&pair.a);
	end_open(&pair.b);
	struct aim aim = aim_at(&pair.a, pair.b.qp->qp_num, 0), bad = aim;
	bad.path.grh.sgid_index = 200;
	EQ(try_rtr(&pair.a, bad), EINVAL);
	bad = aim;
	bad.qp_num = 1 << 24;
	EQ(try_rtr(&pair.a, bad), EINVAL);
	EQ(state_of(pair.a.qp), IBV_QPS_INIT);
	pair_aim(&pair, 0);
	EXCHANGE(&pair, 1);

	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init_attr;
	OK(ibv_query_qp(pair.a.qp, &attr, ~0, &init_attr));
	EQ(attr.qp_state, IBV_QPS_RTS);
	EQ(attr.dest_qp_num, aim.qp_num);
	EQ(attr.path_mtu, IBV_MTU_1024);
	EQ(attr.timeout, aim.timeout);
	EQ(attr.retry_cnt, aim.retry_cnt);
	EQ(attr.rnr_retry, aim.rnr_retry);
	EQ(attr.max_rd_atomic, 4);
	EQ(attr.ah_attr.is_global, 1);
	SAME_BYTES(attr.ah_attr.grh.dgid.raw, aim.path.grh.dgid.raw, sizeof(union ibv_gid));
	pair_close(&pair);
}

CASE(number_early_work_waits_for_the_peer, "daemon")
{
	for (int round = 0; round < 2; round++) {
		row("the %s QP is ready first", round ? "newer" : "older");
		struct pair pair = {0};
		end_open(&pair.a);
		end_open(&pair.b);
		struct end *early = round ? &pair.b : &pair.a, *late = round ? &pair.a : &pair.b;
		AIM(early, aim_at(early, late->qp->qp_num, 0));
		fill(early->buffer, 200, 1);
		fill(late->buffer + 200, 100, 2);
		POST_RECV(9, late, sge_at(late, 0, 100));
		POST_AT(1, IBV_WR_SEND, early, NULL, 0, 100);
		POST_AT(2, IBV_WR_RDMA_WRITE, early, late, 100, 100);
		POST_AT(3, IBV_WR_RDMA_READ, early, late, 200, 100);
		EXPECT_EMPTY(early->send_cq);
		EXPECT_EMPTY(late->recv_cq);

		/* RTR is enough to receive and to answer. */
		struct aim aim = aim_at(late, early->qp->qp_num, 0);
		OK(try_rtr(late, aim));
		for (uint64_t id = 1; id <= 3; id++)
			EXPECT_WC(early->send_cq, id, IBV_WC_SUCCESS);
		EXPECT_DONE(late->recv_cq, 9, IBV_WC_RECV);
		FILLED(late->buffer, 200, 1);
		FILLED(early->buffer + 200, 100, 2);
		EQ(state_of(late->qp), IBV_QPS_RTR);
		move_to_rts(late, aim);
		EXCHANGE(&pair, 2);
		pair_close(&pair);
	}
}

/* Sends a message without waiting, and checks the one that crosses it. */
static void cross(const struct end *end, unsigned seed)
{
	fill(end->buffer, 100, seed);
	POST_AT(1, IBV_WR_SEND, end, NULL, 0, 100);
}

static void check_crossed(const struct end *end, unsigned seed)
{
	EXPECT_DONE(end->send_cq, 1, IBV_WC_SEND);
	EXPECT_DONE(end->recv_cq, 2, IBV_WC_RECV);
	FILLED(end->buffer + 100, 100, seed);
}

CASE(number_both_send_first, "daemon")
{
	for (unsigned round = 0; round < 100; round++) {
		row("round %u", round);
		struct pair pair = {0};
		pair_open_by_number(&pair);
		struct end *first = round % 2 ? &pair.a : &pair.b, *second = round % 2 ? &pair.b : &pair.a;
		POST_RECV(2, first, sge_at(first, 100, 100));
		POST_RECV(2, second, sge_at(second, 100, 100));
		cross(first, round);
		if (round >= 20) /* to meet each stage of the first side's handshake */
			usleep(4 * (round - 20));
		cross(second, round + 1);
		check_crossed(first, round + 1);
		check_crossed(second, round);
		pair_close(&pair);
	}
}

CASE(number_in_two_processes, "daemon")
{
	struct end end = {0};
	pid_t child = fork_aimed(&end, NULL);
	for (unsigned round = 0; round < 20; round++) {
		POST_RECV(2, &end, sge_at(&end, 100, 100));
		cross(&end, 2 * round + (child == 0));
		check_crossed(&end, 2 * round + (child != 0));
	}
	end_close(&end);
	if (child == 0)
		exit(0);
	EQ(reap(child), 0);
}

CASE(number_qp_aimed_at_itself, "daemon")
{
	enum { HALF = 1 << 20 };
	static const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE,
						     IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ};
	struct end end = {.size = (size_t)2 * HALF};
	end_open(&end);
	for (size_t i = 0; i < 2 * COUNT(opcodes); i++) {
		enum ibv_wr_opcode opcode = opcodes[i / 2];
		uint32_t size = i % 2 ? HALF : 8;
		bool takes_receive = opcode != IBV_WR_RDMA_WRITE && opcode != IBV_WR_RDMA_READ;
		row("opcode %d, %u bytes", opcode, size);
		if (i % 4 == 0) {
			start_over(&end);
			AIM(&end, aim_at(&end, end.qp->qp_num, 0));
		}
		/* Each moves the first half of the buffer to the second. */
		struct work work = work_at(1, opcode, &end, &end, 0, size);
		*(opcode == IBV_WR_RDMA_READ ? &work.sge.addr : &work.wr.wr.rdma.remote_addr) += HALF;
		fill(end.buffer, size, i);
		if (takes_receive)
			POST_RECV(2, &end, sge_at(&end, HALF, HALF));
		POST(&end, &work, 1);
		EXPECT_WC(end.send_cq, 1, IBV_WC_SUCCESS);
		if (takes_receive)
			EQ(EXPECT_WC(end.recv_cq, 2, IBV_WC_SUCCESS).byte_len, size);
		FILLED(end.buffer + HALF, size, i);
	}
	row("an atomic, and a Read with a bad key");
	uint64_t *words = (uint64_t *)end.buffer;
	struct work add = work_at(3, IBV_WR_ATOMIC_FETCH_AND_ADD, &end, &end, 0, 8);
	add.sge.addr += 8;
	add.wr.wr.atomic.compare_add = 2;
	words[0] = 40;
	POST(&end, &add, 1);
	EXPECT_DONE(end.send_cq, 3, IBV_WC_FETCH_ADD);
	EQ(words[0], 42);
	EQ(words[1], 40);
	struct work bad = work_at(4, IBV_WR_RDMA_READ, &end, &end, 0, 8);
	bad.wr.wr.rdma.rkey ^= 0x5a5a5a00;
	POST(&end, &bad, 1);
	struct ibv_wc wc;
	AWAIT(ibv_poll_cq(end.send_cq, 1, &wc) == 1);
	/* The QP has failed as the target too, so Soft-RoCE flushes the Read. */
	CHECK(wc.wr_id == 4 && (wc.status == IBV_WC_REM_ACCESS_ERR || wc.status == IBV_WC_WR_FLUSH_ERR));
	EQ(state_of(end.qp), IBV_QPS_ERR);
	end_close(&end);
}

CASE(number_without_a_gid, "link")
{
	static const uint16_t lids[] = {0x0201, 0}; /* the low half of NEAR_V4, and "this host" */
	for (size_t i = 0; i < COUNT(lids); i++) {
		row("LID %#x", lids[i]);
		struct pair pair = {0};
		struct ibv_port_attr port;
		end_open(&pair.a);
		end_open(&pair.b);
		OK(ibv_query_port(pair.a.context, 1, &port));
		EQ(port.lid, lids[0]);
		struct aim to_b = aim_at(&pair.a, pair.b.qp->qp_num, 0), to_a = aim_at(&pair.b, pair.a.qp->qp_num, 0);
		to_a.path = to_b.path = (struct ibv_ah_attr){.dlid = lids[i], .port_num = 1};
		AIM(&pair.a, to_b);
		AIM(&pair.b, to_a);
		EXCHANGE(&pair, 1);
		pair_close(&pair);
	}
}

CASE(number_over_every_gid, "link daemon")
{
	struct ibv_context *context = open_device();
	struct ibv_port_attr port;
	OK(ibv_query_port(context, 1, &port));
	CHECK(find_gid(context, NEAR_V6) >= 0 && find_gid(context, NEAR_LINK_LOCAL) >= 0);
	for (int i = 0; i < port.gid_tbl_len; i++) {
		row("GID %d", i);
		struct pair pair = {0};
		end_open(&pair.a);
		end_open(&pair.b);
		pair_aim(&pair, i);
		EXCHANGE(&pair, i);
		pair_close(&pair);
	}
	OK(ibv_close_device(context));
}

CASE(number_reset_and_reuse, "daemon")
{
	struct pair pair = {0};
	struct end *a = &pair.a, *b = &pair.b;
	pair_open_by_number(&pair);
	uint32_t number = a->qp->qp_num;
	for (unsigned round = 0; round < 12; round++) {
		row("round %u", round);
		EXCHANGE(&pair, round);
		/* None of this may show after the reset. */
		POST_RECV(100, a, sge_at(a, 0, 100));
		POST_AT(101, IBV_WR_SEND, a, NULL, 0, 100);
		POST_AT(102, IBV_WR_RDMA_READ, b, a, 1000, 100);
		if (round % 3 == 1)
			move_to(a->qp, IBV_QPS_ERR);
		start_over(a);
		if (round % 3 == 2) {
			end_close(b);
			end_open(b);
		} else {
			start_over(b);
		}
		pair_aim(&pair, 0);
	}
	EQ(a->qp->qp_num, number);
	EXCHANGE(&pair, 20);
	pair_close(&pair);
}

/* One side starts over and sends at once. The other has noticed nothing, and follows later. */
CASE(number_reset_of_one_side_first, "")
{
	struct pair pair = {0};
	struct end *a = &pair.a, *b = &pair.b;
	pair_open_by_number(&pair);
	EXCHANGE(&pair, 1);
	start_over(a);
	AIM(a, aim_at(a, b->qp->qp_num, 0));
	fill(a->buffer, 100, 5);
	POST_AT(1, IBV_WR_SEND, a, NULL, 0, 100);
	EXPECT_EMPTY(b->recv_cq);
	start_over(b);
	AIM(b, aim_at(b, a->qp->qp_num, 0));
	receive_message(b, 5);
	EXPECT_DONE(a->send_cq, 1, IBV_WC_SEND);
	pair_close(&pair);
}

/* A card sends at the post, so a program may end without waiting for its only message. */
CASE(number_first_send_outlives_its_qp, "daemon")
{
	for (int destroy = 0; destroy < 2; destroy++) {
		row("the sender %s", destroy ? "destroys its QP" : "exits");
		struct end end = {0};
		pid_t child = fork_aimed(&end, NULL);
		if (child == 0) {
			struct work work = work_at(1, IBV_WR_SEND, &end, NULL, 0, 100);
			work.wr.send_flags = 0;
			fill(end.buffer, 100, 3);
			POST(&end, &work, 1);
			if (destroy)
				end_close(&end);
			exit(0);
		}
		receive_message(&end, 3);
		EQ(reap(child), 0);
		end_close(&end);
	}
}
