/* What the libraries do not support, and what they say about a failure. */
#include <sys/mman.h>

#include "sockets.h"
#include "work.h"

CASE(unsupported_verbs, "")
{
	struct pair pair = {0};
	pair_open(&pair);
	struct end *a = &pair.a;
	struct ibv_context *context = a->id->verbs;

	static const enum ibv_qp_type types[] = {IBV_QPT_UD, IBV_QPT_UC, IBV_QPT_RAW_PACKET};
	for (size_t i = 0; i < COUNT(types); i++) {
		struct ibv_qp_init_attr attr = {
			.send_cq = a->send_cq, .recv_cq = a->recv_cq, .cap = a->cap, .qp_type = types[i]};
		NOT_MADE(ibv_create_qp(a->pd, &attr), EOPNOTSUPP);
	}
	struct ibv_ah_attr ah = {.is_global = 1, .port_num = 1};
	struct ibv_xrcd_init_attr xrcd = {0};
	struct ibv_alloc_dm_attr dm = {.length = 64};
	struct ibv_ece ece = {0};
	union ibv_gid group = {.raw = {0xff}};
	NOT_MADE(ibv_create_ah(a->pd, &ah), EOPNOTSUPP);
	NOT_MADE(ibv_alloc_mw(a->pd, IBV_MW_TYPE_1), EOPNOTSUPP);
	NOT_MADE(ibv_open_xrcd(context, &xrcd), EOPNOTSUPP);
	NOT_MADE(ibv_alloc_dm(context, &dm), EOPNOTSUPP);
	NOT_MADE(ibv_import_pd(context, 0), EOPNOTSUPP);
	NOT_MADE(ibv_reg_dmabuf_mr(a->pd, 0, 4096, 0, -1, 0), EOPNOTSUPP);
	NOT_MADE(ibv_reg_mr(a->pd, a->buffer, 64, IBV_ACCESS_ON_DEMAND), EOPNOTSUPP);
	EQ(ibv_attach_mcast(a->qp, &group, 0), EOPNOTSUPP);
	EQ(ibv_query_ece(a->qp, &ece), EOPNOTSUPP);
	FAILS(ibv_rereg_mr(a->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0), EOPNOTSUPP);

	struct work work = work_at(1, IBV_WR_BIND_MW, a, NULL, 0, 8);
	struct ibv_send_wr *bad = NULL;
	work.wr.sg_list = &work.sge;
	EQ(ibv_post_send(a->qp, &work.wr, &bad), EOPNOTSUPP);
	CHECK(bad == &work.wr);
	EXCHANGE(&pair, 1);
	pair_close(&pair);
}

CASE(unsupported_rdma_cm, "")
{
	struct rdma_cm_id *id = new_id(), *other;
	struct ibv_ece ece = {0};
	FAILS(rdma_create_id(id->channel, &other, NULL, RDMA_PS_UDP), EOPNOTSUPP);
	FAILS(rdma_create_id(id->channel, &other, NULL, RDMA_PS_IPOIB), EOPNOTSUPP);
	OK(rdma_bind_addr(id, address(LOOPBACK, 0)));
	FAILS(rdma_join_multicast(id, address("239.1.1.1", 0), NULL), EOPNOTSUPP);
	FAILS(rdma_leave_multicast(id, address("239.1.1.1", 0)), EOPNOTSUPP);
	FAILS(rdma_set_local_ece(id, &ece), EOPNOTSUPP);
	close_id(id);
}

CASE(unsupported_rsockets, "")
{
	struct sockets s = sockets_open();
	char buffer[64] = "";
	FAILS(rsocket(AF_INET, SOCK_DGRAM, 0), EOPNOTSUPP);
	FAILS(rsocket(AF_INET, SOCK_STREAM, IPPROTO_SCTP), EOPNOTSUPP);
	FAILS(rsocket(AF_IB, SOCK_STREAM, 0), EOPNOTSUPP);
	FAILS(riomap(s.a, buffer, sizeof(buffer), PROT_WRITE, 0, -1), EOPNOTSUPP);
	FAILS(riounmap(s.a, buffer, sizeof(buffer)), EOPNOTSUPP);
	FAILS((ssize_t)riowrite(s.a, buffer, sizeof(buffer), 0, 0), EOPNOTSUPP);
	converse(s);
	sockets_close(s);
}

/* Checks that the log has grown by a line that holds the text. */
static void check_logged(int log, off_t *seen, const char *text)
{
	char lines[4096] = "";
	AWAIT(pread(log, lines, sizeof(lines) - 1, *seen) > 0);
	if (strncmp(lines, "warpcm: ", strlen("warpcm: ")) != 0 || !strstr(lines, text))
		fail("the log has \"%s\", want \"warpcm: \" and \"%s\"", lines, text);
	*seen += (off_t)strlen(lines);
}

/* The suite fails a case that prints anything. */
CASE(log_is_off_for_no, "WARPCM_LOG=No")
{
	FAILS(rsocket(AF_INET, SOCK_DGRAM, 0), EOPNOTSUPP);
}

/* Every other case shows that nothing is printed without WARPCM_LOG. */
CASE(log_gives_reasons, "WARPCM_LOG=1")
{
	int log = memfd_create("log", 0), saved = dup(STDERR_FILENO);
	off_t seen = 0;
	EQ(dup2(log, STDERR_FILENO), STDERR_FILENO);
	struct pair pair = {0};
	struct end refused = {0};
	pair_open(&pair);

	seen = lseek(log, 0, SEEK_CUR);
	FAILS(rsocket(AF_INET, SOCK_DGRAM, 0), EOPNOTSUPP);
	check_logged(log, &seen, "rsocket");

	struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT), *second = new_id();
	FAILS(rdma_bind_addr(second, address(LOOPBACK, PORT)), EADDRINUSE);
	check_logged(log, &seen, "7174");
	close_id(second);
	close_id(listener);

	end_dial(&refused, LOOPBACK, PORT);
	EXPECT_REJECTED(refused.id, REJECT_NO_LISTENER);
	check_logged(log, &seen, LOOPBACK ":7174");
	end_close(&refused);

	struct work work = work_at(1, IBV_WR_SEND, &pair.a, NULL, 0, 8);
	work.sge.lkey = ~work.sge.lkey;
	POST(&pair.a, &work, 1);
	EXPECT_WC(pair.a.send_cq, 1, IBV_WC_LOC_PROT_ERR);
	check_logged(log, &seen, "lkey");
	pair_close(&pair);
	EQ(dup2(saved, STDERR_FILENO), STDERR_FILENO);
}
