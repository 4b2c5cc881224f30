/* Connecting, accepting and disconnecting. */
#include "cm.h"

EXPORT int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	return CORE_WITH_EVENT(connect, id, conn_param);
}

EXPORT int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	return CORE_WITH_EVENT(accept, id, conn_param);
}

EXPORT int rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	return status(CORE(reject, id, private_data_len ? (void *)private_data : NULL, private_data_len));
}

EXPORT int rdma_disconnect(struct rdma_cm_id *id)
{
	if (id && own_id(id)->synchronous && own_id(id)->ended) /* no further event will come */
		return status(CORE(disconnect, id));
	return CORE_WITH_EVENT(disconnect, id);
}

/* The nop has done what InfiniBand's third message does, so the next two have nothing to send. */

EXPORT int rdma_establish(struct rdma_cm_id *id)
{
	if (check_id(id) != 0)
		return -1;
	if (id->qp || !own_id(id)->connected)
		return status(FAIL(EINVAL, "it is for an id without a QP of its own, once the peer has accepted"));
	return 0;
}

EXPORT int rdma_notify(struct rdma_cm_id *id, enum ibv_event_type event)
{
	if (check_id(id) != 0)
		return -1;
	if (event != IBV_EVENT_COMM_EST || !id->verbs)
		return status(FAIL(EINVAL, "it takes only IBV_EVENT_COMM_EST, for an id that is being connected"));
	return own_id(id)->connected ? status(FAIL(EISCONN, "the id is connected already")) : 0;
}
