/* Endpoints: synchronous ids that are bound or resolved, and given a QP, in one call. */
#include "cm.h"

enum { RESOLVE_TIMEOUT_MS = 2000 };

static int prepare_passive(struct rdma_cm_id *id, struct rdma_addrinfo *res, struct ibv_pd *pd,
			   struct ibv_qp_init_attr *attr)
{
	if (rdma_bind_addr(id, res->ai_src_addr) != 0)
		return -1;
	if (pd)
		id->pd = pd;
	if (attr) {
		own_id(id)->has_request_qp = true;
		own_id(id)->request_qp = *attr;
		own_id(id)->request_qp.qp_type = IBV_QPT_RC;
	}
	return 0;
}

static int prepare_active(struct rdma_cm_id *id, struct rdma_addrinfo *res, struct ibv_pd *pd,
			  struct ibv_qp_init_attr *attr)
{
	if (rdma_resolve_addr(id, res->ai_src_addr, res->ai_dst_addr, RESOLVE_TIMEOUT_MS) != 0 ||
	    rdma_resolve_route(id, RESOLVE_TIMEOUT_MS) != 0)
		return -1;
	if (!attr)
		return 0;
	attr->qp_type = IBV_QPT_RC;
	return rdma_create_qp(id, pd, attr);
}

EXPORT int rdma_create_ep(struct rdma_cm_id **id, struct rdma_addrinfo *res, struct ibv_pd *pd,
			  struct ibv_qp_init_attr *qp_init_attr)
{
	struct rdma_cm_id *made;

	if (!id || !res)
		return status(FAIL(EINVAL, "an argument is NULL"));
	if (res->ai_qp_type && res->ai_qp_type != IBV_QPT_RC)
		return status(FAIL(EOPNOTSUPP, "a QP of another type than IBV_QPT_RC is not supported"));
	if (rdma_create_id(NULL, &made, NULL, res->ai_port_space) != 0)
		return -1;
	if ((res->ai_flags & RAI_PASSIVE ? prepare_passive : prepare_active)(made, res, pd, qp_init_attr) != 0) {
		int error = errno;

		rdma_destroy_ep(made);
		return status(error);
	}
	*id = made;
	return 0;
}

EXPORT void rdma_destroy_ep(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	rdma_destroy_srq(id);
	rdma_destroy_id(id);
}

EXPORT int rdma_get_request(struct rdma_cm_id *listen, struct rdma_cm_id **id)
{
	if (check_id(listen) != 0)
		return -1;
	struct cm_id *own = own_id(listen);
	if (!id || !own->synchronous || !own->listening || own->ended)
		return status(FAIL(EINVAL, "it needs a synchronous id that is listening, and a place for the new one"));

	int error = await_event(listen);
	if (!error && listen->event->event != RDMA_CM_EVENT_CONNECT_REQUEST)
		error = FAIL(EINVAL, "the listener got %s", rdma_event_str(listen->event->event));
	if (error)
		return status(error);

	struct rdma_cm_id *request = listen->event->id;
	struct ibv_qp_init_attr attr = own->request_qp;
	request->event = listen->event;
	listen->event = NULL;
	if (own->has_request_qp && rdma_create_qp(request, listen->pd, &attr) != 0) {
		error = errno;
		rdma_destroy_id(request);
		return status(error);
	}
	*id = request;
	return 0;
}
