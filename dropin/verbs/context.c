/* An open device, and its asynchronous events. */
#include <stdlib.h>

#include "verbs.h"

/* A QP raises two events for each connection, and an SRQ one each time that it is armed. */
enum { MAX_UNREAD_EVENTS = 1024 };

struct context {
	struct verbs_context verbs; /* the operations that the header's inline functions call */
	char padding[256];          /* vendor libraries look behind a context */
};

struct async_event {
	struct warpcm_event link;
	struct ibv_async_event event;
};

static struct context *context_of(struct ibv_context *context)
{
	return (struct context *)((char *)context - offsetof(struct context, verbs.context));
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	if (!is_our_device(device)) {
		FAIL(ENODEV, "%p is not a device from ibv_get_device_list", (void *)device);
		return NULL;
	}
	struct context *own = NEW(struct context);
	if (!own)
		return NULL;
	own->verbs.sz = sizeof(own->verbs);
	own->verbs.query_port = query_port;
	own->verbs.query_device_ex = query_device_ex;
	own->verbs.create_cq_ex = create_cq_ex;
	own->verbs.create_qp_ex = create_qp_ex;
	own->verbs.create_srq_ex = create_srq_ex;

	struct ibv_context *context = &own->verbs.context;
	*context = (struct ibv_context){
		.device = device,
		.ops.poll_cq = poll_cq,
		.ops.req_notify_cq = req_notify_cq,
		.ops.post_send = post_send,
		.ops.post_recv = post_recv,
		.ops.post_srq_recv = post_srq_recv,
		.num_comp_vectors = 1,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.abi_compat = __VERBS_ABI_IS_EXTENDED,
	};
	/* Nothing uses cmd_fd, but a program may duplicate it for ibv_import_device. It is a queue with no source. */
	context->cmd_fd = warpcm_queue_open(__func__);
	context->async_fd = context->cmd_fd < 0 ? -1 : warpcm_queue_open(__func__);

	int error = context->async_fd < 0 ? errno : watch_port(__func__, context);
	if (error) {
		warpcm_queue_close(context->cmd_fd);
		warpcm_queue_close(context->async_fd);
		free(own);
		errno = error;
		return NULL;
	}
	return context;
}

EXPORT int ibv_close_device(struct ibv_context *context)
{
	if (!context)
		FAIL(EINVAL, "the context is NULL");
	if (!context || (loaded_core() && CORE(close_device, context) != 0))
		return -1;
	unwatch_port(context);
	remove_claims_of(context);
	warpcm_queue_close(context->async_fd);
	warpcm_queue_close(context->cmd_fd);
	free(context_of(context));
	return 0;
}

void report_async_event(struct warpcm_source *source, struct ibv_async_event event)
{
	struct async_event *own = NEW(struct async_event);

	if (!own)
		return;
	own->event = event;
	warpcm_source_push(source, &own->link, MAX_UNREAD_EVENTS);
}

void report_qp_event(struct ibv_qp *qp, enum ibv_event_type type)
{
	report_async_event(&((struct qp *)qp)->events, (struct ibv_async_event){.element.qp = qp, .event_type = type});
}

void report_srq_event(struct ibv_srq *srq, enum ibv_event_type type)
{
	report_async_event(&((struct srq *)srq)->events,
			   (struct ibv_async_event){.element.srq = srq, .event_type = type});
}

EXPORT int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	if (!context || !event) {
		FAIL(EINVAL, "an argument is NULL");
		return -1;
	}
	struct async_event *own = (struct async_event *)warpcm_queue_take(__func__, context->async_fd);
	if (!own)
		return -1;
	*event = own->event;
	if (event->event_type == IBV_EVENT_PORT_ERR || event->event_type == IBV_EVENT_PORT_ACTIVE)
		warpcm_source_ack(own->link.source, 1); /* the event does not name its context, so it cannot be later */
	free(own);
	return 0;
}

EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		warpcm_source_ack(&((struct srq *)event->element.srq)->events, 1);
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		warpcm_source_ack(&((struct qp *)event->element.qp)->events, 1);
		break;
	default: /* nothing waits for any other */
		break;
	}
}
