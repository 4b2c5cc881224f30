/* The QP, SRQ and CQs that an id may own. */
#include <stddef.h>
#include <string.h>

#include "cm.h"

/* TCP does what these tune on InfiniBand. They are the usual values there. */
enum { ACK_TIMEOUT = 14, RETRIES = 7, RNR_TIMER = 12 };

static int check_device(const char *call, struct rdma_cm_id *id)
{
	int error = check_id(id);

	if (!error && !id->verbs)
		error = warpcm_fail(call, EINVAL,
				    "the id has no device: resolve an address, or bind to a specific one");
	return error;
}

EXPORT int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *qp_attr, int *qp_attr_mask)
{
	if (!qp_attr || !qp_attr_mask)
		return status(FAIL(EINVAL, "an argument is NULL"));
	if (check_device(__func__, id) != 0)
		return -1;

	switch (qp_attr->qp_state) {
	case IBV_QPS_INIT:
		*qp_attr_mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
		break;
	case IBV_QPS_RTR:
		*qp_attr_mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		break;
	case IBV_QPS_RTS:
		*qp_attr_mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT;
		break;
	default:
		return status(FAIL(EINVAL, "qp_state is %d, which is not INIT, RTR or RTS", qp_attr->qp_state));
	}
	const struct cm_id *own = own_id(id);
	*qp_attr = (struct ibv_qp_attr){
		.qp_state = qp_attr->qp_state,
		.port_num = WARPCM_PORT,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
		.ah_attr.grh.dgid = own->path.dgid,
		.ah_attr.grh.hop_limit = own->path.hop_limit,
		.ah_attr.is_global = 1,
		.ah_attr.port_num = WARPCM_PORT,
		.path_mtu = own->path.mtu,
		.dest_qp_num = WARPCM_CM_QP_NUM,
		.max_dest_rd_atomic = own->responder_resources,
		.max_rd_atomic = own->initiator_depth,
		.min_rnr_timer = RNR_TIMER,
		.timeout = ACK_TIMEOUT,
		.retry_cnt = RETRIES,
		.rnr_retry = RETRIES,
	};
	return 0;
}

/* Makes a CQ and its channel for a queue that was given none. Returns 0 or an errno. */
static int supply_cq(struct rdma_cm_id *id, uint32_t depth, struct ibv_comp_channel **channel, struct ibv_cq **cq)
{
	*channel = ibv_create_comp_channel(id->verbs);
	if (*channel)
		*cq = ibv_create_cq(id->verbs, depth ? (int)depth : 1, id, *channel, 0);
	return *cq ? 0 : errno;
}

static void destroy_cq(struct ibv_comp_channel **channel, struct ibv_cq **cq)
{
	if (*cq)
		ibv_destroy_cq(*cq);
	if (*channel)
		ibv_destroy_comp_channel(*channel);
	*cq = NULL;
	*channel = NULL;
}

EXPORT void rdma_destroy_qp(struct rdma_cm_id *id)
{
	if (check_id(id) != 0)
		return;
	if (id->qp)
		ibv_destroy_qp(id->qp);
	id->qp = NULL;
	destroy_cq(&id->send_cq_channel, &id->send_cq);
	destroy_cq(&id->recv_cq_channel, &id->recv_cq);
}

/* Gives the id a QP in the state INIT. Returns 0 or an errno. */
static int make_qp(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT};
	int error = 0;
	int mask = 0;

	if (!attr->send_cq) {
		error = supply_cq(id, attr->cap.max_send_wr, &id->send_cq_channel, &id->send_cq);
		attr->send_cq = id->send_cq;
	}
	if (!attr->recv_cq && !error) {
		error = supply_cq(id, attr->cap.max_recv_wr, &id->recv_cq_channel, &id->recv_cq);
		attr->recv_cq = id->recv_cq;
	}
	if (error)
		return error;
	if (!attr->srq)
		attr->srq = id->srq;
	id->qp = ibv_create_qp_ex(id->verbs, attr);
	if (!id->qp || rdma_init_qp_attr(id, &init, &mask) != 0)
		return errno;
	return ibv_modify_qp(id->qp, &init, mask);
}

/* Is rdma_create_qp_ex. It changes attr even if it fails. */
static int create_qp(const char *call, struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
	if (check_device(call, id) != 0)
		return -1;
	if (id->qp)
		return status(warpcm_fail(call, EINVAL, "the id already has a QP"));
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd)
		attr->pd = id->pd;
	else if (attr->pd->context != id->verbs)
		return status(warpcm_fail(call, EINVAL, "the PD does not come from id->verbs"));
	attr->comp_mask |= IBV_QP_INIT_ATTR_PD;

	int error = make_qp(id, attr);
	if (error) {
		rdma_destroy_qp(id);
		return status(error);
	}
	id->pd = id->qp->pd;
	return 0;
}

/* The extended attributes begin with the plain ones. */
enum { PLAIN_SIZE = offsetof(struct ibv_qp_init_attr_ex, comp_mask) };

EXPORT int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp_init_attr_ex attr = {.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};

	if (!qp_init_attr)
		return status(FAIL(EINVAL, "qp_init_attr is NULL"));
	memcpy(&attr, qp_init_attr, PLAIN_SIZE);
	if (create_qp(__func__, id, &attr) != 0)
		return -1;
	memcpy(qp_init_attr, &attr, PLAIN_SIZE);
	return 0;
}

/* A program's struct may be older and shorter than ours, so only what its comp_mask names is read. */
EXPORT int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *qp_init_attr)
{
	if (!qp_init_attr)
		return status(FAIL(EINVAL, "qp_init_attr is NULL"));
	uint32_t mask = qp_init_attr->comp_mask;
	struct ibv_qp_init_attr_ex attr = {
		.comp_mask = mask,
		.pd = mask & IBV_QP_INIT_ATTR_PD ? qp_init_attr->pd : NULL,
		.create_flags = mask & IBV_QP_INIT_ATTR_CREATE_FLAGS ? qp_init_attr->create_flags : 0,
		.send_ops_flags = mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS ? qp_init_attr->send_ops_flags : 0,
	};
	memcpy(&attr, qp_init_attr, PLAIN_SIZE);
	if (create_qp(__func__, id, &attr) != 0)
		return -1;
	memcpy(qp_init_attr, &attr, PLAIN_SIZE);
	return 0;
}

EXPORT int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	if (check_device(__func__, id) != 0)
		return -1;
	if (id->srq)
		return status(FAIL(EINVAL, "the id already has an SRQ"));
	id->srq = ibv_create_srq(pd ? pd : id->pd, attr);
	if (!id->srq)
		return -1;
	id->pd = id->srq->pd;
	return 0;
}

EXPORT int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	if (!attr)
		return status(FAIL(EINVAL, "attr is NULL"));
	if (attr->comp_mask & ~(IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD) ||
	    (attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE && attr->srq_type != IBV_SRQT_BASIC))
		return status(FAIL(EOPNOTSUPP, "only a basic SRQ is supported"));
	return rdma_create_srq(id, attr->comp_mask & IBV_SRQ_INIT_ATTR_PD ? attr->pd : NULL,
			       (struct ibv_srq_init_attr *)attr);
}

EXPORT void rdma_destroy_srq(struct rdma_cm_id *id)
{
	if (check_id(id) == 0 && id->srq && ibv_destroy_srq(id->srq) == 0)
		id->srq = NULL;
}
