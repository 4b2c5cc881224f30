/* Go cannot call a C function through a pointer, so these do. */
#ifndef WARPCM_CALLBACKS_H
#define WARPCM_CALLBACKS_H

#include "core.h"

static inline void call_log(struct warpcm_verbs_callbacks *c, char *line)
{
	c->log(line);
}

static inline void call_cq_event(struct warpcm_verbs_callbacks *c, struct ibv_cq *cq)
{
	c->cq_event(cq);
}

static inline void call_qp_event(struct warpcm_verbs_callbacks *c, struct ibv_qp *qp, enum ibv_event_type type)
{
	c->qp_event(qp, type);
}

static inline void call_srq_event(struct warpcm_verbs_callbacks *c, struct ibv_srq *srq, enum ibv_event_type type)
{
	c->srq_event(srq, type);
}

static inline void call_port_event(struct warpcm_verbs_callbacks *c, bool active)
{
	c->port_event(active);
}

static inline struct rdma_cm_id *call_new_request(struct warpcm_cm_callbacks *c)
{
	return c->new_request();
}

static inline void call_cm_event(struct warpcm_cm_callbacks *c, struct rdma_cm_id *id, struct rdma_cm_id *listener,
				 struct warpcm_cm_event *event)
{
	c->event(id, listener, event);
}

#endif
