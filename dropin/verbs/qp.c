/* Queue pairs and shared receive queues. */
#include <netinet/in.h>
#include <stdlib.h>

#include "verbs.h"

static __be16 tcp_port_of(uint32_t qp_num)
{
	return htons(qp_num >> 8);
}

EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	if (!pd || !qp_init_attr) {
		FAIL(EINVAL, "an argument is NULL");
		return NULL;
	}
	struct qp *qp = NEW(struct qp);
	if (!qp)
		return NULL;
	qp->ibv = (struct ibv_qp){
		.context = pd->context,
		.qp_context = qp_init_attr->qp_context,
		.pd = pd,
		.send_cq = qp_init_attr->send_cq,
		.recv_cq = qp_init_attr->recv_cq,
		.srq = qp_init_attr->srq,
		.state = IBV_QPS_RESET,
		.qp_type = qp_init_attr->qp_type,
	};
	qp->signal_all = qp_init_attr->sq_sig_all != 0;
	if (CORE(create_qp, &qp->ibv, &qp_init_attr->cap, qp->signal_all) != 0) {
		free(qp);
		return NULL;
	}
	warpcm_source_init(&qp->events, pd->context->async_fd);
	qp->incoming.local.port = tcp_port_of(qp->ibv.qp_num);
	qp->incoming.accepts = true;
	qp->incoming.context = qp->outgoing.context = pd->context;
	warpcm_claim_add(&qp->incoming);
	warpcm_claim_add(&qp->outgoing);
	return &qp->ibv;
}

static int check_extended(const char *call, const struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr)
{
	const uint32_t known = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	uint32_t mask = attr->comp_mask;

	if (mask & ~known || (mask & IBV_QP_INIT_ATTR_CREATE_FLAGS && attr->create_flags))
		return warpcm_fail(call, EOPNOTSUPP, "XRC, TSO, receive hashing and create_flags are not supported");
	if (!(mask & IBV_QP_INIT_ATTR_PD) || !attr->pd || attr->pd->context != context)
		return warpcm_fail(call, EINVAL, "the attributes have no PD of this context");
	return mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS ? check_send_ops(call, attr->send_ops_flags) : 0;
}

struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	static const char call[] = "ibv_create_qp_ex";

	if (check_extended(call, context, attr) != 0)
		return NULL;
	/* The extended attributes begin with the plain ones. */
	struct ibv_qp *qp = ibv_create_qp(attr->pd, (struct ibv_qp_init_attr *)attr);
	if (qp && attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS && add_batch(call, (struct qp *)qp, &attr->cap)) {
		ibv_destroy_qp(qp);
		errno = ENOMEM;
		return NULL;
	}
	return qp;
}

EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	if (!attr)
		return FAIL(EINVAL, "attr is NULL");

	const int aim = IBV_QP_AV | IBV_QP_DEST_QPN;
	bool by_number = (attr_mask & aim) == aim && attr->dest_qp_num != WARPCM_CM_QP_NUM;
	struct warpcm_route route = {0};
	int error = by_number ? find_route(__func__, &attr->ah_attr, &route) : 0;

	if (!error)
		error = CORE(modify_qp, qp, attr, attr_mask, &route);
	if (!error && by_number)
		((struct qp *)qp)->outgoing.peer =
			(struct warpcm_endpoint){route.destination, tcp_port_of(attr->dest_qp_num)};
	return error;
}

EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask, struct ibv_qp_init_attr *init_attr)
{
	(void)attr_mask; /* it is only a hint */
	if (!attr || !init_attr)
		return FAIL(EINVAL, "an argument is NULL");

	int error = CORE(query_qp, qp, attr);
	if (error)
		return error;
	*init_attr = (struct ibv_qp_init_attr){
		.qp_context = qp->qp_context,
		.send_cq = qp->send_cq,
		.recv_cq = qp->recv_cq,
		.srq = qp->srq,
		.cap = attr->cap,
		.qp_type = qp->qp_type,
		.sq_sig_all = ((struct qp *)qp)->signal_all,
	};
	return 0;
}

EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
	int error = CORE(destroy_qp, qp);

	if (error)
		return error;
	warpcm_source_close(&((struct qp *)qp)->events, free);
	warpcm_claim_remove(&((struct qp *)qp)->incoming);
	warpcm_claim_remove(&((struct qp *)qp)->outgoing);
	free_batch(((struct qp *)qp)->batch);
	free(qp);
	return 0;
}

EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
	if (!pd || !srq_init_attr) {
		FAIL(EINVAL, "an argument is NULL");
		return NULL;
	}
	struct srq *srq = NEW(struct srq);
	if (!srq)
		return NULL;
	srq->ibv = (struct ibv_srq){.context = pd->context, .srq_context = srq_init_attr->srq_context, .pd = pd};
	if (CORE(create_srq, &srq->ibv, &srq_init_attr->attr) != 0) {
		free(srq);
		return NULL;
	}
	warpcm_source_init(&srq->events, pd->context->async_fd);
	return &srq->ibv;
}

struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	static const char call[] = "ibv_create_srq_ex";
	uint32_t mask = attr->comp_mask;

	if (mask >= IBV_SRQ_INIT_ATTR_TM || (mask & IBV_SRQ_INIT_ATTR_TYPE && attr->srq_type != IBV_SRQT_BASIC))
		warpcm_fail(call, EOPNOTSUPP, "only a basic SRQ is supported");
	else if (!(mask & IBV_SRQ_INIT_ATTR_PD) || !attr->pd || attr->pd->context != context)
		warpcm_fail(call, EINVAL, "the attributes have no PD of this context");
	else /* a basic SRQ has no use for a CQ or an XRC domain */
		return ibv_create_srq(attr->pd, (struct ibv_srq_init_attr *)attr);
	return NULL;
}

EXPORT int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
	return srq_attr ? CORE(modify_srq, srq, srq_attr, srq_attr_mask) : FAIL(EINVAL, "srq_attr is NULL");
}

EXPORT int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr)
{
	return srq_attr ? CORE(query_srq, srq, srq_attr) : FAIL(EINVAL, "srq_attr is NULL");
}

EXPORT int ibv_destroy_srq(struct ibv_srq *srq)
{
	int error = CORE(destroy_srq, srq);

	if (error)
		return error;
	warpcm_source_close(&((struct srq *)srq)->events, free);
	free(srq);
	return 0;
}

/* In these three, a failure that is not any one request's is the first one's. The core is not
 * given the program's own bad_wr: Go's collector would read its old value, which may be garbage. */

int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	int error = CORE(post_send, qp, wr, &wr, false);

	if (error && bad)
		*bad = wr;
	return error;
}

int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	int error = CORE(post_recv, qp, wr, &wr);

	if (error && bad)
		*bad = wr;
	return error;
}

int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	int error = CORE(post_srq_recv, srq, wr, &wr);

	if (error && bad)
		*bad = wr;
	return error;
}
