/* The TCP ports behind QP numbers: who may call them, and when they are open. */
#include "by_number.h"
#include "process.h"

enum { QPS_PER_PORT = 255 };

static int port_behind(const struct ibv_qp *qp)
{
	return (int)(qp->qp_num >> 8);
}

/* Returns a plain TCP connection, or -1. */
static int call(const char *ip, int port)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	if (connect(fd, address(ip, port), sizeof(struct sockaddr_in)) == 0)
		return fd;
	EQ(errno, ECONNREFUSED);
	OK(close(fd));
	return -1;
}

CASE(number_listens_only_while_needed, "daemon")
{
	struct pair pair = {0}, through_cm = {0};
	pair_open(&through_cm);
	end_open(&pair.a);
	end_open(&pair.b);
	AWAIT(count_tcp(TCP_LISTEN) == 0);
	pair_aim(&pair, 0);
	EQ(count_tcp(TCP_LISTEN), 1);
	EQ(count_tcp(TCP_ESTABLISHED), 2); /* an unused QP calls nobody */
	EXCHANGE(&pair, 1);
	pair_close(&pair);
	pair_close(&through_cm);
	AWAIT(count_tcp(TCP_LISTEN) + count_tcp(TCP_ESTABLISHED) == 0);
}

static void check_is_refused(const struct end *caller, const struct end *target)
{
	POST_RECV(9, target, sge_at(target, 0, 100));
	fill(caller->buffer, 100, 1);
	POST_AT(1, IBV_WR_RDMA_WRITE, caller, target, 0, 100);
	EXPECT_WC(caller->send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	ZEROS(target->buffer, 100);
	EQ(state_of(target->qp), IBV_QPS_RTS);
}

static void check_is_accepted(const struct end *caller, const struct end *target)
{
	send_message(caller, 2);
	EXPECT_DONE(target->recv_cq, 9, IBV_WC_RECV);
	FILLED(target->buffer, 100, 2);
}

CASE(number_refuses_another_qp, "")
{
	struct pair pair = {0};
	struct end stranger = {0};
	pair_open_by_number(&pair);
	end_open(&stranger);
	AIM(&stranger, impatient(aim_at(&stranger, pair.b.qp->qp_num, 0)));
	check_is_refused(&stranger, &pair.b);
	check_is_accepted(&pair.a, &pair.b);
	end_close(&stranger);
	pair_close(&pair);
}

CASE(number_refuses_another_address, "link")
{
	struct pair pair = {0};
	struct end *a = &pair.a, *b = &pair.b;
	end_open(a);
	end_open(b);
	int right = find_gid(a->context, NEAR_V6);
	AIM(b, aim_at(b, a->qp->qp_num, right));
	AIM(a, impatient(aim_at(a, b->qp->qp_num, 0)));
	check_is_refused(a, b);
	start_over(a);
	AIM(a, aim_at(a, b->qp->qp_num, right));
	check_is_accepted(a, b);
	pair_close(&pair);
}

/* Takes five seconds, and none of it is in C. */
CASE(number_drops_other_callers, "no-asan")
{
	static const char *const openings[] = {"", "MPA ID Req", "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"};
	struct pair pair = {0};
	int callers[3 * COUNT(openings)];
	pair_open_by_number(&pair);
	int port = port_behind(pair.b.qp);
	for (size_t i = 0; i < COUNT(callers); i++) {
		const char *opening = openings[i % COUNT(openings)];
		callers[i] = call(LOOPBACK, port);
		EQ(write(callers[i], opening, strlen(opening)), strlen(opening));
	}
	struct end through_cm = {0};
	end_dial(&through_cm, LOOPBACK, port);
	EXPECT_REJECTED(through_cm.id, REJECT_BY_PEER);
	end_close(&through_cm);
	EXCHANGE(&pair, 1);
	for (size_t i = 0; i < COUNT(callers); i++) {
		char byte;
		row("caller %zu", i);
		CHECK(readable(callers[i], PATIENCE_MS));
		CHECK(read(callers[i], &byte, 1) <= 0);
		OK(close(callers[i]));
	}
	EXCHANGE(&pair, 2);
	pair_close(&pair);
}

CASE(number_within_a_port_range, "WARPCM_TCP_PORTS=7173-7175 daemon")
{
	struct rdma_cm_id *in_the_way = listen_on("0.0.0.0", PORT);
	struct ibv_qp *qps[2 * QPS_PER_PORT - 2];
	struct pair pair = {0};
	pair_open_by_number(&pair);
	struct ibv_qp_init_attr attr = {
		.send_cq = pair.a.send_cq, .recv_cq = pair.a.recv_cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
	for (size_t i = 0; i < COUNT(qps); i++) {
		qps[i] = MADE(ibv_create_qp(pair.a.pd, &attr));
		CHECK(port_behind(qps[i]) == PORT - 1 || port_behind(qps[i]) == PORT + 1);
		CHECK(qps[i]->qp_num != pair.a.qp->qp_num && qps[i]->qp_num != pair.b.qp->qp_num);
		for (size_t j = 0; j < i; j++)
			CHECK(qps[i]->qp_num != qps[j]->qp_num);
	}
	NOT_MADE(ibv_create_qp(pair.a.pd, &attr), ENOMEM);
	OK(ibv_destroy_qp(qps[7]));
	qps[7] = MADE(ibv_create_qp(pair.a.pd, &attr));
	EXCHANGE(&pair, 1);
	for (size_t i = 0; i < COUNT(qps); i++)
		OK(ibv_destroy_qp(qps[i]));
	pair_close(&pair);
	close_id(in_the_way);
}

CASE(number_on_one_device, "link WARPCM_DEV=eth0 daemon")
{
	struct pair pair = {0};
	pair_open_by_number(&pair);
	EQ(find_gid(pair.a.context, "::ffff:" NEAR_V4), 0);
	EQ(find_gid(pair.a.context, "::ffff:" LOOPBACK), -1);
	EQ(call(LOOPBACK, port_behind(pair.b.qp)), -1);
	EXCHANGE(&pair, 1);
	pair_close(&pair);
}

/* With a single port, only the slots can keep the numbers apart. */
CASE(number_is_not_reused_soon, "WARPCM_TCP_PORTS=7174-7174")
{
	uint32_t numbers[100];
	for (size_t i = 0; i < COUNT(numbers); i++) {
		struct pair pair = {0};
		pair_open_by_number(&pair);
		if (i % 10 == 0)
			EXCHANGE(&pair, i);
		numbers[i] = pair.a.qp->qp_num;
		for (size_t j = 0; j < i; j++)
			CHECK(numbers[j] != numbers[i] && numbers[j] != pair.b.qp->qp_num);
		pair_close(&pair);
	}
}

CASE(number_sockets_stay_with_the_parent, "daemon")
{
	struct pair pair = {0};
	pair_open_by_number(&pair);
	EXCHANGE(&pair, 1);
	pid_t child = fork_child();
	if (child == 0) {
		for (int fd = STDERR_FILENO + 1; fd < 256; fd++) {
			int domain = 0;
			socklen_t size = sizeof(domain);
			row("descriptor %d", fd);
			CHECK(getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size) != 0 || domain == AF_NETLINK);
		}
		struct pair own = {0};
		pair_open_by_number(&own);
		CHECK(port_behind(own.a.qp) != port_behind(pair.a.qp));
		EXCHANGE(&own, 2);
		exit(0);
	}
	EQ(reap(child), 0);
	EXCHANGE(&pair, 3);
	pair_close(&pair);
}
