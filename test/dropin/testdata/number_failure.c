/* How QPs that are connected by number fail: as on RoCE, where only a request finds out. */
#include <signal.h>

#include "by_number.h"
#include "process.h"

/* Posts two requests, and checks that the first gets the status and that all else is flushed. */
static void check_next_request_fails(const struct end *end, enum ibv_wc_status status)
{
	struct work chain[] = {work_at(1, IBV_WR_SEND, end, NULL, 0, 8), work_at(2, IBV_WR_SEND, end, NULL, 0, 8)};
	POST_RECV(8, end, sge_at(end, 100, 8));
	POST(end, chain, COUNT(chain));
	EXPECT_WC(end->send_cq, 1, status);
	EXPECT_WC(end->send_cq, 2, IBV_WC_WR_FLUSH_ERR);
	EXPECT_WC(end->recv_cq, 7, IBV_WC_WR_FLUSH_ERR);
	EXPECT_WC(end->recv_cq, 8, IBV_WC_WR_FLUSH_ERR);
	EQ(state_of(end->qp), IBV_QPS_ERR);
}

static void check_nothing_shows(const struct end *end)
{
	EXPECT_EMPTY(end->recv_cq);
	EQ(state_of(end->qp), IBV_QPS_RTS);
	CHECK(!readable(end->context->async_fd, 0));
}

CASE(number_peers_end_is_silent, "daemon")
{
	enum { DESTROY, ERR, RESET, EXIT, KILL, WAYS };
	static const char *const names[] = {"destroys its QP", "moves to ERR", "moves to RESET", "exits", "is killed"};
	for (int way = 0; way < WAYS; way++) {
		row("the peer %s", names[way]);
		struct end end = {0};
		int posted = gate_new(), done = gate_new();
		pid_t child = fork_aimed(&end, NULL);
		if (child == 0) {
			send_message(&end, 1);
			gate_wait(posted);
			if (way == EXIT)
				exit(0);
			if (way == DESTROY)
				end_close(&end);
			else if (way == KILL)
				OK(raise(SIGKILL));
			else
				move_to(end.qp, way == ERR ? IBV_QPS_ERR : IBV_QPS_RESET);
			gate_open(done);
			gate_wait(posted);
			exit(0);
		}
		receive_message(&end, 1);
		POST_RECV(7, &end, sge_at(&end, 0, 8));
		gate_open(posted);
		if (way < EXIT)
			gate_wait(done);
		else
			EQ(reap(child), way == KILL ? -SIGKILL : 0);
		/* Only the TCP connection's state shows that the news has arrived. */
		AWAIT(count_tcp(TCP_ESTABLISHED) == 0);
		check_nothing_shows(&end);
		check_next_request_fails(&end, IBV_WC_RETRY_EXC_ERR);
		if (way < EXIT) {
			gate_open(posted);
			EQ(reap(child), 0);
		}
		end_close(&end);
	}
}

CASE(number_error_state_flushes_after_a_silent_end, "")
{
	struct pair pair = {0};
	pair_open_by_number(&pair);
	EXCHANGE(&pair, 1);
	POST_RECV(7, &pair.a, sge_at(&pair.a, 0, 8));
	end_close(&pair.b);
	check_nothing_shows(&pair.a);
	move_to(pair.a.qp, IBV_QPS_ERR);
	EXPECT_WC(pair.a.recv_cq, 7, IBV_WC_WR_FLUSH_ERR);
	end_close(&pair.a);
}

CASE(number_error_state_flushes_early_work, "")
{
	struct pair pair = {0};
	struct end *a = &pair.a;
	end_open(a);
	end_open(&pair.b);
	struct aim aim = aim_at(a, pair.b.qp->qp_num, 0);
	aim.timeout = 0; /* for ever */
	AIM(a, aim);
	POST_RECV(7, a, sge_at(a, 0, 8));
	POST_AT(1, IBV_WR_SEND, a, NULL, 0, 8);
	POST_AT(2, IBV_WR_RDMA_READ, a, &pair.b, 0, 8);
	EXPECT_EMPTY(a->send_cq);
	move_to(a->qp, IBV_QPS_ERR);
	EXPECT_WC(a->send_cq, 1, IBV_WC_WR_FLUSH_ERR);
	EXPECT_WC(a->send_cq, 2, IBV_WC_WR_FLUSH_ERR);
	EXPECT_WC(a->recv_cq, 7, IBV_WC_WR_FLUSH_ERR);

	/* What was flushed is never sent. */
	POST_RECV(3, &pair.b, sge_at(&pair.b, 0, 8));
	AIM(&pair.b, aim_at(&pair.b, a->qp->qp_num, 0));
	check_nothing_shows(&pair.b);
	pair_close(&pair);
}

CASE(number_peer_never_ready, "link")
{
	enum { LEAST_TRY_MS = 500 };
	enum { IN_INIT, DESTROYED, NO_HOST, WAYS };
	for (int way = 0; way < WAYS; way++) {
		row("%s", (const char *[]){"the peer stays in INIT", "the peer is gone", "no route"}[way]);
		struct pair pair = {0};
		end_open(&pair.a);
		end_open(&pair.b);
		struct aim aim = impatient(aim_at(&pair.a, pair.b.qp->qp_num, 0));
		aim.retry_cnt = way == IN_INIT;
		if (way == NO_HOST) /* 203.0.113.1 */
			memcpy(aim.path.grh.dgid.raw + 12, (uint8_t[]){203, 0, 113, 1}, 4);
		if (way != IN_INIT)
			end_close(&pair.b);
		AIM(&pair.a, aim);
		POST_RECV(7, &pair.a, sge_at(&pair.a, 0, 8));
		check_nothing_shows(&pair.a);
		int64_t start = now_ms();
		check_next_request_fails(&pair.a, IBV_WC_RETRY_EXC_ERR);
		CHECK(now_ms() - start >= (int64_t)(aim.retry_cnt + 1) * LEAST_TRY_MS - 1);
		end_close(&pair.a);
		if (way == IN_INIT)
			end_close(&pair.b);
	}
}

static void open_with_rnr_retry(struct pair *pair, uint8_t rnr_retry)
{
	end_open(&pair->a);
	end_open(&pair->b);
	struct aim aim = aim_at(&pair->a, pair->b.qp->qp_num, 0);
	aim.rnr_retry = rnr_retry;
	AIM(&pair->a, aim);
	AIM(&pair->b, aim_at(&pair->b, pair->a.qp->qp_num, 0));
}

CASE(number_receiver_not_ready, "")
{
	static const uint8_t retries[] = {0, 6};
	for (size_t i = 0; i < 2 * COUNT(retries); i++) {
		row("rnr_retry %d, and the %s has sent first", retries[i / 2], i % 2 ? "receiver" : "sender");
		struct pair pair = {0};
		open_with_rnr_retry(&pair, retries[i / 2]);
		POST_AT(1, IBV_WR_RDMA_READ, i % 2 ? &pair.b : &pair.a, i % 2 ? &pair.a : &pair.b, 0, 8);
		EXPECT_DONE(i % 2 ? pair.b.send_cq : pair.a.send_cq, 1, IBV_WC_RDMA_READ);
		POST_RECV(7, &pair.a, sge_at(&pair.a, 0, 8));
		check_next_request_fails(&pair.a, IBV_WC_RNR_RETRY_EXC_ERR);
		POST_RECV(3, &pair.b, sge_at(&pair.b, 0, 8));
		check_nothing_shows(&pair.b);
		pair_close(&pair);
	}
}

/* The receiver's own rnr_retry says nothing about how long its peer waits. */
CASE(number_rnr_retry_is_the_senders, "WARPCM_CONFIRM_SENDS=1")
{
	struct pair pair = {0};
	open_with_rnr_retry(&pair, 0);
	fill(pair.b.buffer, 100, 4);
	POST_AT(1, IBV_WR_SEND, &pair.b, NULL, 0, 100);
	sleep_ms(300);
	EXPECT_EMPTY(pair.b.send_cq);
	receive_message(&pair.a, 4);
	EXPECT_DONE(pair.b.send_cq, 1, IBV_WC_SEND);
	pair_close(&pair);
}
