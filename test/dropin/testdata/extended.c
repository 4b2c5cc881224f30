/* Making extended objects, and what that refuses. */
#include "extended.h"

static void extend_cq(struct end *end, struct ibv_cq **cq)
{
	struct ibv_context *context = (*cq)->context;
	struct ibv_cq_init_attr_ex attr = {
		.cqe = (*cq)->cqe, .cq_context = end, .channel = end->channel, .wc_flags = IBV_WC_STANDARD_FLAGS};
	OK(ibv_destroy_cq(*cq));
	*cq = ibv_cq_ex_to_cq(MADE(ibv_create_cq_ex(context, &attr)));
}

struct ibv_qp_init_attr_ex extended_prepare(struct end *end, struct ibv_context *context)
{
	struct ibv_qp_init_attr plain = end_prepare(end, context);
	extend_cq(end, &end->send_cq);
	extend_cq(end, &end->recv_cq);
	return (struct ibv_qp_init_attr_ex){
		.qp_context = end,
		.send_cq = end->send_cq,
		.recv_cq = end->recv_cq,
		.cap = plain.cap,
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = end->pd,
		.send_ops_flags = ALL_SEND_OPS,
	};
}

struct ibv_qp_ex *extended_open(struct pair *pair)
{
	struct rdma_cm_id *listener = listen_on(LOOPBACK, 0);
	struct end *a = &pair->a;
	a->id = new_id();
	resolve(a->id, LOOPBACK, port_of(listener));
	struct ibv_qp_init_attr_ex attr = extended_prepare(a, a->id->verbs);
	OK(rdma_create_qp_ex(a->id, &attr));
	a->qp = MADE(a->id->qp);
	a->cap = attr.cap;
	OK(rdma_connect(a->id, default_param()));
	pair_accept(pair, listener);
	close_id(listener);

	struct ibv_qp_ex *qp = MADE(ibv_qp_to_qp_ex(a->qp));
	qp->wr_flags = IBV_SEND_SIGNALED;
	return qp;
}

CASE(extended_device_attributes, "")
{
	struct ibv_context *context = open_device();
	struct ibv_device_attr_ex attr;
	memset(&attr, 0xff, sizeof(attr));
	OK(ibv_query_device_ex(context, NULL, &attr));
	EQ(attr.phys_port_cnt_ex, 1);
	EQ(attr.device_cap_flags_ex, attr.orig_attr.device_cap_flags);
	EQ(attr.completion_timestamp_mask | attr.hca_core_clock | attr.odp_caps.general_caps | attr.max_dm_size, 0);

	row("a caller with an older or newer struct");
	const size_t sizes[] = {offsetof(struct ibv_device_attr_ex, odp_caps), sizeof(attr) + 64};
	for (size_t i = 0; i < COUNT(sizes); i++) {
		uint8_t *bytes = MADE(malloc(sizes[i] + 8));
		memset(bytes, 0xff, sizes[i]);
		fill(bytes + sizes[i], 8, 1);
		OK(verbs_get_ctx(context)->query_device_ex(context, NULL, (void *)bytes, sizes[i]));
		EQ(((struct ibv_device_attr *)bytes)->max_qp, attr.orig_attr.max_qp);
		EQ(bytes[sizes[i] - 1], 0);
		FILLED(bytes + sizes[i], 8, 1);
		free(bytes);
	}
	OK(ibv_close_device(context));
}

CASE(extended_qp_creation, "")
{
	struct ibv_context *context = open_device(), *other = open_device();
	struct end end = {0};
	const struct ibv_qp_init_attr_ex good = extended_prepare(&end, context);
	static const struct {
		uint32_t toggled_mask, create_flags;
		uint64_t send_ops;
		int error;
	} refusals[] = {
		{0, 0, IBV_QP_EX_WITH_BIND_MW, EOPNOTSUPP},
		{0, 0, IBV_QP_EX_WITH_LOCAL_INV, EOPNOTSUPP},
		{0, 0, IBV_QP_EX_WITH_TSO, EOPNOTSUPP},
		{0, 0, UINT64_C(1) << 40, EOPNOTSUPP},
		{IBV_QP_INIT_ATTR_CREATE_FLAGS, IBV_QP_CREATE_SCATTER_FCS, 0, EOPNOTSUPP},
		{IBV_QP_INIT_ATTR_XRCD, 0, 0, EOPNOTSUPP},
		{IBV_QP_INIT_ATTR_RX_HASH, 0, 0, EOPNOTSUPP},
		{IBV_QP_INIT_ATTR_PD, 0, 0, EINVAL},
	};
	struct ibv_qp_init_attr_ex attr;
	for (size_t i = 0; i < COUNT(refusals); i++) {
		row("refusal %zu", i);
		attr = good;
		attr.comp_mask ^= refusals[i].toggled_mask;
		attr.create_flags = refusals[i].create_flags;
		attr.send_ops_flags |= refusals[i].send_ops;
		NOT_MADE(ibv_create_qp_ex(context, &attr), refusals[i].error);
	}
	row("another context");
	attr = good;
	NOT_MADE(ibv_create_qp_ex(other, &attr), EINVAL);

	row("no send_ops_flags");
	attr.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS;
	end.qp = MADE(ibv_create_qp_ex(context, &attr));
	NOT_MADE(ibv_qp_to_qp_ex(end.qp), EOPNOTSUPP);
	OK(ibv_destroy_qp(end.qp));

	row("a QP that is not in RTS");
	attr = good;
	attr.cap.max_send_wr = 0;
	end.qp = MADE(ibv_create_qp_ex(context, &attr));
	CHECK(attr.cap.max_send_wr > 0 && end.qp->qp_context == &end);
	struct ibv_qp_ex *qp = MADE(ibv_qp_to_qp_ex(end.qp));
	CHECK(&qp->qp_base == end.qp);
	ibv_wr_start(qp);
	ibv_wr_send(qp);
	EQ(ibv_wr_complete(qp), EINVAL);
	end_close(&end);
	OK(ibv_close_device(other));
	OK(ibv_close_device(context));
}

CASE(extended_cq_creation, "")
{
	struct ibv_context *context = open_device();
	struct {
		struct ibv_cq_init_attr_ex attr;
		int error;
	} refusals[] = {
		{{.cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP}, EOPNOTSUPP},
		{{.cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK}, EOPNOTSUPP},
		{{.cqe = 1, .wc_flags = IBV_WC_EX_WITH_TM_INFO}, EOPNOTSUPP},
		{{.cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD}, EOPNOTSUPP},
		{{.cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = 1 << 20}, EOPNOTSUPP},
		{{.cqe = 0}, EINVAL},
		{{.cqe = UINT32_MAX}, EINVAL},
		{{.cqe = 1, .comp_vector = UINT32_MAX}, EINVAL},
	};
	for (size_t i = 0; i < COUNT(refusals); i++) {
		row("refusal %zu", i);
		NOT_MADE(ibv_create_cq_ex(context, &refusals[i].attr), refusals[i].error);
	}
	struct ibv_cq_init_attr_ex attr = {
		.cqe = 5, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED};
	struct ibv_cq_ex *cq = MADE(ibv_create_cq_ex(context, &attr));
	CHECK(cq->cqe >= 5);
	OK(ibv_resize_cq(ibv_cq_ex_to_cq(cq), 50));
	CHECK(cq->cqe >= 50);
	EQ(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){.comp_mask = 1}), EINVAL);
	EQ(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}), ENOENT);
	OK(ibv_destroy_cq(ibv_cq_ex_to_cq(cq)));
	OK(ibv_close_device(context));
}

CASE(extended_srq, "")
{
	struct rdma_cm_id *listener = listen_on(LOOPBACK, 0);
	struct ibv_context *context = listener->verbs;
	struct ibv_srq_init_attr_ex attr = {.attr = {4, 1, 0}, .pd = MADE(ibv_alloc_pd(context))};
	NOT_MADE(ibv_create_srq_ex(context, &attr), EINVAL);
	attr.comp_mask = IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_CQ;
	attr.srq_type = IBV_SRQT_XRC;
	NOT_MADE(ibv_create_srq_ex(context, &attr), EOPNOTSUPP);
	attr.srq_type = IBV_SRQT_BASIC;
	struct ibv_srq *srq = MADE(ibv_create_srq_ex(context, &attr));

	struct pair pair = {.b.srq = srq};
	pair_join(&pair, listener, LOOPBACK);
	EXCHANGE(&pair, 1);
	pair_close(&pair);
	OK(ibv_destroy_srq(srq));
	OK(ibv_dealloc_pd(attr.pd));
	close_id(listener);
}
