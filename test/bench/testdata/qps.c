/* Times how long two processes take to connect many QPs by number.
 *
 *	qps COUNT PORT [SERVER]
 *
 * The clock runs while each makes COUNT QPs, swaps their numbers over TCP and moves them to RTS, and
 * until every QP has carried a message each way. The client prints COUNT and the microseconds. */
#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { MAX_QPS = 20000, DEVICE_PORT = 1, SPARE_DESCRIPTORS = 200 };

#define REQUIRE(condition) ((condition) ? (void)0 : fail(#condition))

static bool is_client;
static int control; /* the TCP connection */
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_mr *mr;

static struct ibv_qp *qps[MAX_QPS];
static uint32_t numbers[MAX_QPS], peer_numbers[MAX_QPS];
static uint32_t received[MAX_QPS]; /* each message is its sender's QP number */

static _Noreturn void fail(const char *condition)
{
	fprintf(stderr, "qps: failed: %s (errno: %s)\n", condition, strerror(errno));
	exit(1);
}

static int parse(const char *text, long most)
{
	char *end;
	long n = strtol(text, &end, 10);
	REQUIRE(*end == '\0' && n >= 1 && n <= most);
	return (int)n;
}

static void open_control(const char *server, int port)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
	int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;
	REQUIRE(fd >= 0);
	if (server) {
		REQUIRE(inet_pton(AF_INET, server, &address.sin_addr) == 1);
		REQUIRE(connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0);
		control = fd;
	} else {
		REQUIRE(bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 && listen(fd, 1) == 0);
		control = accept(fd, NULL, NULL);
		close(fd);
	}
	REQUIRE(setsockopt(control, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) == 0);
}

static void swap(const void *ours, void *theirs, ssize_t size)
{
	REQUIRE(!is_client || send(control, ours, size, 0) == size);
	REQUIRE(recv(control, theirs, size, MSG_WAITALL) == size);
	REQUIRE(is_client || send(control, ours, size, 0) == size);
}

static void barrier(void)
{
	char ours = 0, theirs;
	swap(&ours, &theirs, 1);
}

/* Makes a QP in INIT, with a receive posted. */
static void create_qp(int i)
{
	struct ibv_qp_init_attr init = {
		.send_cq = cq,
		.recv_cq = cq,
		.qp_type = IBV_QPT_RC,
		.cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1, .max_inline_data = 4},
	};
	qps[i] = ibv_create_qp(pd, &init);
	REQUIRE(qps[i] != NULL);
	numbers[i] = qps[i]->qp_num;

	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = DEVICE_PORT};
	int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
	REQUIRE(ibv_modify_qp(qps[i], &attr, mask) == 0);
	struct ibv_sge sge = {(uintptr_t)&received[i], sizeof(received[i]), mr->lkey};
	struct ibv_recv_wr wr = {.wr_id = i, .sg_list = &sge, .num_sge = 1}, *bad;
	REQUIRE(ibv_post_recv(qps[i], &wr, &bad) == 0);
}

static void move_to_rts(int i, union ibv_gid peer)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer_numbers[i],
		.ah_attr = {.is_global = 1, .grh = {.dgid = peer, .hop_limit = 1}, .port_num = DEVICE_PORT},
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
	int mask = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC;
	REQUIRE(ibv_modify_qp(qps[i], &attr, IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER | mask) == 0);
	attr.qp_state = IBV_QPS_RTS;
	mask = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
	REQUIRE(ibv_modify_qp(qps[i], &attr, IBV_QP_STATE | mask) == 0);
}

static void send_number(int i)
{
	struct ibv_sge sge = {.addr = (uintptr_t)&numbers[i], .length = sizeof(numbers[i])};
	struct ibv_send_wr wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE};
	struct ibv_send_wr *bad;
	REQUIRE(ibv_post_send(qps[i], &wr, &bad) == 0);
}

/* Checks the next message, and returns the index of its QP. It sleeps, to leave the cores to the libraries. */
static int next_message(void)
{
	struct ibv_wc wc;
	int n;
	for (bool armed = false; (n = ibv_poll_cq(cq, 1, &wc)) == 0; armed = !armed) {
		struct ibv_cq *woken;
		void *context;
		if (armed) {
			REQUIRE(ibv_get_cq_event(cq->channel, &woken, &context) == 0);
			ibv_ack_cq_events(cq, 1);
		} else {
			REQUIRE(ibv_req_notify_cq(cq, 0) == 0);
		}
	}
	REQUIRE(n == 1 && wc.status == IBV_WC_SUCCESS);
	REQUIRE(wc.qp_num == numbers[wc.wr_id] && received[wc.wr_id] == peer_numbers[wc.wr_id]);
	return (int)wc.wr_id;
}

/* Connects the QPs from first up to end. */
static void connect_qps(int first, int end)
{
	union ibv_gid ours, theirs;
	REQUIRE(ibv_query_gid(pd->context, DEVICE_PORT, 0, &ours) == 0);
	swap(&ours, &theirs, sizeof(ours));
	for (int i = first; i < end; i++)
		create_qp(i);
	swap(numbers + first, peer_numbers + first, (end - first) * (ssize_t)sizeof(numbers[0]));
	for (int i = first; i < end; i++)
		move_to_rts(i, theirs);
	barrier();
	for (int i = first; is_client && i < end; i++)
		send_number(i);
	for (int i = first; i < end; i++) {
		int which = next_message();
		if (!is_client)
			send_number(which);
	}
}

static void open_device(int count)
{
	/* Each connection is a socket. */
	struct rlimit files;
	REQUIRE(getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_max >= (rlim_t)count + SPARE_DESCRIPTORS);
	files.rlim_cur = files.rlim_max;
	REQUIRE(setrlimit(RLIMIT_NOFILE, &files) == 0);

	struct ibv_device **devices = ibv_get_device_list(NULL);
	REQUIRE(devices != NULL && devices[0] != NULL);
	struct ibv_context *context = ibv_open_device(devices[0]);
	REQUIRE(context != NULL);
	ibv_free_device_list(devices);
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	pd = ibv_alloc_pd(context);
	REQUIRE(channel != NULL && pd != NULL);
	cq = ibv_create_cq(context, 2 * count, NULL, channel, 0);
	mr = ibv_reg_mr(pd, received, sizeof(received), IBV_ACCESS_LOCAL_WRITE);
	REQUIRE(cq != NULL && mr != NULL);
}

static double microseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

int main(int argc, char **argv)
{
	if (argc != 3 && argc != 4) {
		fprintf(stderr, "usage: qps COUNT PORT [SERVER]\n");
		return 2;
	}
	int count = parse(argv[1], MAX_QPS - 1);
	is_client = argc == 4;
	open_device(count);
	open_control(argv[3], parse(argv[2], UINT16_MAX));

	/* The first QP has costs that are paid once, and that would hide a cost that grows. */
	connect_qps(0, 1);
	double start = microseconds();
	connect_qps(1, 1 + count);
	if (is_client)
		printf("%d %.0f\n", count, microseconds() - start);
	barrier();
	return 0;
}
