#include "by_number.h"

#include <arpa/inet.h>

#include "process.h"

void end_open(struct end *end)
{
	end->context = open_device();
	struct ibv_qp_init_attr attr = end_prepare(end, end->context);
	end->qp = MADE(ibv_create_qp(end->pd, &attr));
	end->cap = attr.cap;
	move_to(end->qp, IBV_QPS_INIT);
}

struct aim aim_at(const struct end *end, uint32_t qp_num, int gid_index)
{
	struct aim aim = {
		.qp_num = qp_num,
		.path = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = gid_index, .hop_limit = 1}},
		.timeout = 20, /* 4.3 s */
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
	OK(ibv_query_gid(end->pd->context, 1, gid_index, &aim.path.grh.dgid));
	return aim;
}

struct aim impatient(struct aim aim)
{
	aim.timeout = 14; /* 67 ms */
	aim.retry_cnt = 0;
	return aim;
}

int try_rtr(const struct end *end, struct aim aim)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = aim.qp_num,
		.rq_psn = 0x123456,
		.max_dest_rd_atomic = 4,
		.min_rnr_timer = 12, /* 0.64 ms */
		.ah_attr = aim.path,
	};
	return ibv_modify_qp(end->qp, &attr,
			     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
}

void move_to_rts(const struct end *end, struct aim aim)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTS,
		.sq_psn = 0x123456,
		.max_rd_atomic = 4,
		.timeout = aim.timeout,
		.retry_cnt = aim.retry_cnt,
		.rnr_retry = aim.rnr_retry,
	};
	OK(ibv_modify_qp(end->qp, &attr,
			 IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				 IBV_QP_RNR_RETRY));
}

void take_aim(const struct end *end, struct aim aim)
{
	OK(try_rtr(end, aim));
	move_to_rts(end, aim);
}

void pair_aim(const struct pair *pair, int gid_index)
{
	take_aim(&pair->a, aim_at(&pair->a, pair->b.qp->qp_num, gid_index));
	take_aim(&pair->b, aim_at(&pair->b, pair->a.qp->qp_num, gid_index));
}

void pair_open_by_number(struct pair *pair)
{
	end_open(&pair->a);
	end_open(&pair->b);
	pair_aim(pair, 0);
}

void start_over(const struct end *end)
{
	move_to(end->qp, IBV_QPS_RESET);
	move_to(end->qp, IBV_QPS_INIT);
}

int find_gid(struct ibv_context *context, const char *ip)
{
	struct ibv_port_attr port;
	union ibv_gid gid, want;
	EQ(inet_pton(AF_INET6, ip, want.raw), 1);
	OK(ibv_query_port(context, 1, &port));
	for (int i = 0; i < port.gid_tbl_len; i++)
		if (ibv_query_gid(context, 1, i, &gid) == 0 && memcmp(gid.raw, want.raw, sizeof(gid)) == 0)
			return i;
	return -1;
}

static uint32_t swap(int fd, uint32_t value)
{
	EQ(write(fd, &value, sizeof(value)), sizeof(value));
	CHECK(readable(fd, PATIENCE_MS));
	EQ(read(fd, &value, sizeof(value)), sizeof(value));
	return value;
}

pid_t fork_aimed(struct end *end, struct aim (*adjust)(struct aim))
{
	int fds[2];
	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	pid_t child = fork_child();
	int fd = fds[child == 0];
	OK(close(fds[child != 0]));
	end_open(end);
	struct aim aim = aim_at(end, swap(fd, end->qp->qp_num), 0);
	take_aim(end, adjust ? adjust(aim) : aim);
	swap(fd, 0); /* both are ready */
	OK(close(fd));
	return child;
}
