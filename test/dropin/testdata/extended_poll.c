/* Polling an extended CQ. */
#include <arpa/inet.h>

#include "extended.h"
#include "process.h"

static int start(struct ibv_cq_ex *cq)
{
	return ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});
}

CASE(poll_reads_each_field, "iwarp")
{
	struct pair pair = {0};
	extended_open(&pair);
	struct end *a = &pair.a, *b = &pair.b;
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)a->recv_cq;
	EQ(start(cq), ENOENT);
	for (int id = 1; id <= 4; id++)
		POST_RECV(id, a, sge_at(a, 0, 100));
	struct work chain[] = {work_at(1, IBV_WR_SEND, b, a, 0, 11), work_at(2, IBV_WR_SEND_WITH_IMM, b, a, 0, 22),
			       work_at(3, IBV_WR_RDMA_WRITE_WITH_IMM, b, a, 0, 33)};
	chain[1].wr.imm_data = htonl(2), chain[2].wr.imm_data = htonl(3);
	POST(b, chain, COUNT(chain));

	AWAIT(start(cq) == 0);
	for (unsigned id = 1; id <= 3; id++) {
		row("entry %u", id);
		if (id > 1)
			AWAIT(ibv_next_poll(cq) == 0);
		EQ(cq->wr_id, id);
		EQ(cq->status, IBV_WC_SUCCESS);
		EQ(ibv_wc_read_opcode(cq), id == 3 ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
		EQ(ibv_wc_read_byte_len(cq), 11 * id);
		EQ(ibv_wc_read_qp_num(cq), a->qp->qp_num);
		EQ(ibv_wc_read_wc_flags(cq), id > 1 ? IBV_WC_WITH_IMM : 0);
		CHECK(id == 1 || ibv_wc_read_imm_data(cq) == htonl(id));
		EQ(ibv_wc_read_vendor_err(cq) | ibv_wc_read_src_qp(cq) | ibv_wc_read_slid(cq), 0);
		EQ(ibv_wc_read_sl(cq) | ibv_wc_read_dlid_path_bits(cq), 0);
	}
	EQ(ibv_next_poll(cq), ENOENT);
	EQ(start(cq), EINVAL);
	ibv_end_poll(cq);

	row("an entry with an error is still an entry");
	move_to(a->qp, IBV_QPS_ERR);
	AWAIT(start(cq) == 0);
	CHECK(cq->wr_id == 4 && cq->status == IBV_WC_WR_FLUSH_ERR);
	ibv_end_poll(cq);
	pair_close(&pair);
}

static void take_second(void *cq)
{
	AWAIT(start(cq) == 0);
	EQ(((struct ibv_cq_ex *)cq)->wr_id, 2);
	ibv_end_poll(cq);
}

CASE(poll_shares_its_cq, "")
{
	struct pair pair = {0};
	extended_open(&pair);
	struct end *a = &pair.a;
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)a->send_cq;
	OK(ibv_req_notify_cq(a->send_cq, 0));
	for (int id = 1; id <= 3; id++)
		POST_AT(id, IBV_WR_RDMA_READ, a, &pair.b, 0, 8);

	row("with its channel");
	struct ibv_cq *source;
	void *context;
	CHECK(readable(a->channel->fd, PATIENCE_MS));
	OK(ibv_get_cq_event(a->channel, &source, &context));
	CHECK(source == a->send_cq && context == a);
	ibv_ack_cq_events(source, 1);
	OK(start(cq));

	row("with another thread");
	struct task task;
	task_start(&task, take_second, cq);
	task_blocked(&task);
	EQ(cq->wr_id, 1);
	ibv_end_poll(cq);
	task_join(&task);

	row("with ibv_poll_cq");
	EXPECT_DONE(a->send_cq, 3, IBV_WC_RDMA_READ);
	pair_close(&pair);
}
