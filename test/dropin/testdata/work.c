#include "work.h"

enum { MESSAGE_SIZE = 100, MAX_EARLY_EVENTS = 64 };

struct ibv_sge sge_at(const struct end *end, size_t offset, uint32_t length)
{
	return (struct ibv_sge){(uintptr_t)end->buffer + offset, length, end->mr->lkey};
}

struct work work_at(uint64_t id, enum ibv_wr_opcode opcode, const struct end *end, const struct end *peer,
		    size_t offset, uint32_t length)
{
	struct work work = {
		.wr = {.wr_id = id, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED},
		.sge = sge_at(end, offset, length),
	};
	if (!peer)
		return work;
	if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		work.wr.wr.atomic.remote_addr = (uintptr_t)peer->buffer + offset;
		work.wr.wr.atomic.rkey = peer->mr->rkey;
		work.wr.wr.atomic.compare_add = work.wr.wr.atomic.swap = 0;
	} else {
		work.wr.wr.rdma.remote_addr = (uintptr_t)peer->buffer + offset;
		work.wr.wr.rdma.rkey = peer->mr->rkey;
	}
	return work;
}

void post(const struct end *end, struct work *chain, size_t count)
{
	struct ibv_send_wr *bad;
	for (size_t i = 0; i < count; i++) {
		if (!chain[i].wr.sg_list)
			chain[i].wr.sg_list = &chain[i].sge;
		chain[i].wr.next = i + 1 < count ? &chain[i + 1].wr : NULL;
	}
	OK(ibv_post_send(end->qp, &chain->wr, &bad));
}

void post_at(uint64_t id, enum ibv_wr_opcode opcode, const struct end *end, const struct end *peer, size_t offset,
	     uint32_t length)
{
	struct work work = work_at(id, opcode, end, peer, offset, length);
	post(end, &work, 1);
}

void post_recv(uint64_t id, const struct end *end, struct ibv_sge sge)
{
	struct ibv_recv_wr wr = {.wr_id = id, .sg_list = &sge, .num_sge = 1}, *bad;
	if (end->srq)
		OK(ibv_post_srq_recv(end->srq, &wr, &bad));
	else
		OK(ibv_post_recv(end->qp, &wr, &bad));
}

struct ibv_wc expect_wc(struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status)
{
	struct ibv_wc wc;
	int polled;
	AWAIT((polled = ibv_poll_cq(cq, 1, &wc)) != 0);
	EQ(polled, 1);
	if (wc.wr_id != id || wc.status != status)
		fail("request %llu completed with \"%s\", want request %llu with \"%s\"", (unsigned long long)wc.wr_id,
		     ibv_wc_status_str(wc.status), (unsigned long long)id, ibv_wc_status_str(status));
	return wc;
}

struct ibv_wc expect_done(struct ibv_cq *cq, uint64_t id, enum ibv_wc_opcode opcode)
{
	struct ibv_wc wc = expect_wc(cq, id, IBV_WC_SUCCESS);
	EQ(wc.opcode, opcode);
	return wc;
}

void expect_empty(struct ibv_cq *cq)
{
	struct ibv_wc wc = {0};
	for (int ms = 0; ms <= QUIET_MS; ms += 5, sleep_ms(5))
		if (ibv_poll_cq(cq, 1, &wc) != 0)
			fail("request %llu completed with \"%s\", want nothing", (unsigned long long)wc.wr_id,
			     ibv_wc_status_str(wc.status));
}

void expect_async(struct ibv_context *context, const void *object, enum ibv_event_type type)
{
	static struct ibv_async_event early[MAX_EARLY_EVENTS]; /* read, and not yet expected */
	static size_t count;
	for (size_t i = 0; i < COUNT(early); i++) {
		if (i == count) {
			if (!readable(context->async_fd, PATIENCE_MS))
				break;
			OK(ibv_get_async_event(context, &early[count++]));
			ibv_ack_async_event(&early[i]);
		}
		if (early[i].element.qp != object)
			continue;
		if (early[i].event_type != type)
			fail("got the event \"%s\", want \"%s\"", ibv_event_type_str(early[i].event_type),
			     ibv_event_type_str(type));
		memmove(&early[i], &early[i + 1], (--count - i) * sizeof(early[0]));
		return;
	}
	fail("no event came, want \"%s\"", ibv_event_type_str(type));
}

enum ibv_qp_state state_of(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init_attr;
	OK(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init_attr));
	return attr.qp_state;
}

void move_to(struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = {.qp_state = state, .port_num = 1, .qp_access_flags = ALL_ACCESS};
	int init_mask = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
	OK(ibv_modify_qp(qp, &attr, IBV_QP_STATE | (state == IBV_QPS_INIT ? init_mask : 0)));
	EQ(qp->state, state);
	EQ(state_of(qp), state);
}

void send_message(const struct end *end, unsigned seed)
{
	fill(end->buffer, MESSAGE_SIZE, seed);
	post_at(seed, IBV_WR_SEND, end, NULL, 0, MESSAGE_SIZE);
	expect_done(end->send_cq, seed, IBV_WC_SEND);
}

static void check_message(const struct end *end, unsigned seed)
{
	EQ(expect_done(end->recv_cq, seed, IBV_WC_RECV).byte_len, MESSAGE_SIZE);
	FILLED(end->buffer, MESSAGE_SIZE, seed);
}

void receive_message(const struct end *end, unsigned seed)
{
	post_recv(seed, end, sge_at(end, 0, MESSAGE_SIZE));
	check_message(end, seed);
}

static void pass(const struct end *from, const struct end *to, unsigned seed)
{
	post_recv(seed, to, sge_at(to, 0, MESSAGE_SIZE));
	send_message(from, seed);
	check_message(to, seed);
}

void exchange(const struct pair *pair, unsigned seed)
{
	pass(&pair->a, &pair->b, 2 * seed);
	pass(&pair->b, &pair->a, 2 * seed + 1);
}

void connects(void)
{
	struct pair pair = {0};
	pair_open(&pair);
	exchange(&pair, 1);
	pair_close(&pair);
}
