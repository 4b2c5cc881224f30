/* Event channels, and the events of ids. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "cm.h"

/* Most events answer a call, or count against a listener's backlog. These bound the others, for each id. */
enum { MAX_UNREAD_CHANGES = 16, MAX_UNREAD_WRITTEN = 1 << 16 };

struct cm_event {
	struct warpcm_event link; /* its source is NULL if the event needs no acknowledgement */
	struct rdma_cm_event rdma;
	struct warpcm_cm_event data;
};

static struct cm_event *own_event(struct rdma_cm_event *event)
{
	return (struct cm_event *)((char *)event - offsetof(struct cm_event, rdma));
}

EXPORT struct rdma_event_channel *rdma_create_event_channel(void)
{
	struct rdma_event_channel *channel = NEW(struct rdma_event_channel);

	if (!channel)
		return NULL;
	channel->fd = warpcm_queue_open(__func__);
	if (channel->fd < 0) {
		free(channel);
		return NULL;
	}
	return channel;
}

EXPORT void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	if (channel)
		warpcm_queue_close(channel->fd);
	free(channel);
}

static void drop_kept_event(struct rdma_cm_id *id)
{
	if (id->event)
		rdma_ack_cm_event(id->event);
	id->event = NULL;
}

int set_channel(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
	struct cm_id *own = own_id(id);
	struct rdma_event_channel *former = own->synchronous ? id->channel : NULL;

	if (!channel && own->synchronous)
		return warpcm_fail("rdma_migrate_id", EINVAL, "the id is synchronous already");
	if (channel && channel == id->channel)
		return 0;
	struct rdma_event_channel *next = channel ? channel : rdma_create_event_channel();
	if (!next)
		return errno;
	if (former)
		drop_kept_event(id);
	own->synchronous = !channel;
	id->channel = next;
	warpcm_source_move(&own->events, next->fd);
	rdma_destroy_event_channel(former);
	return 0;
}

static void discard(void *unread)
{
	struct cm_event *event = unread;

	if (event->rdma.listen_id)
		rdma_destroy_id(event->rdma.id);
	free(event);
}

void close_events(struct rdma_cm_id *id)
{
	drop_kept_event(id);
	warpcm_source_close(&own_id(id)->events, discard);
	if (own_id(id)->synchronous)
		rdma_destroy_event_channel(id->channel);
}

static void report(struct rdma_cm_id *id, struct rdma_cm_id *listener, const struct warpcm_cm_event *data)
{
	struct cm_event *event = NEW(struct cm_event);

	if (!event)
		return;
	event->data = *data;
	event->rdma =
		(struct rdma_cm_event){.id = id, .listen_id = listener, .event = data->type, .status = data->status};
	event->rdma.param.conn = (struct rdma_conn_param){
		.private_data = data->private_data_len ? event->data.private_data : NULL,
		.private_data_len = data->private_data_len,
		.responder_resources = data->responder_resources,
		.initiator_depth = data->initiator_depth,
		.qp_num = WARPCM_CM_QP_NUM,
	};
	warpcm_source_push(&own_id(listener ? listener : id)->events, &event->link,
			   data->type == RDMA_CM_EVENT_ADDR_CHANGE ? MAX_UNREAD_CHANGES : UINT_MAX);
}

struct warpcm_cm_callbacks cm_callbacks = {.new_request = new_id, .event = report};

int write_event(const char *call, struct rdma_cm_id *id, int type, int event_status, uint64_t arg)
{
	struct cm_event *event = warpcm_allocate(call, sizeof(*event));

	if (!event)
		return errno;
	event->rdma = (struct rdma_cm_event){.id = id, .event = type, .status = event_status};
	memcpy(&event->rdma.param, &arg, sizeof(arg)); /* param.arg, which older headers lack */
	if (!warpcm_source_push(&own_id(id)->events, &event->link, MAX_UNREAD_WRITTEN))
		return warpcm_fail(call, ENOMEM, "the id has %d unread events", MAX_UNREAD_WRITTEN);
	return 0;
}

/* Brings the id up to date with an event that is being read. Returns 0 or an errno. */
static int apply(struct cm_event *event, struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id = event->rdma.id;
	struct rdma_cm_id *listener = event->rdma.listen_id;
	struct cm_id *own = own_id(id);
	int error = 0;

	switch (event->rdma.event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		return set_addresses(id, &event->data.addresses);
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		id->context = listener->context;
		error = set_addresses(id, &event->data.addresses);
		if (!error)
			error = set_channel(id, own_id(listener)->synchronous ? NULL : channel);
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		break;
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
	case RDMA_CM_EVENT_ESTABLISHED:
		own->connected = true;
		error = set_addresses(id, &event->data.addresses); /* resolving may have found no free source port */
		break;
	case RDMA_CM_EVENT_CONNECT_ERROR:
	case RDMA_CM_EVENT_UNREACHABLE:
	case RDMA_CM_EVENT_REJECTED:
	case RDMA_CM_EVENT_DISCONNECTED:
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		own->ended = true;
		return 0;
	default:
		return 0;
	}
	own->responder_resources = event->data.responder_resources;
	own->initiator_depth = event->data.initiator_depth;
	if (!warpcm_settings()->iwarp) { /* which has no path records */
		id->route.path_rec = &own->path;
		id->route.num_paths = 1;
	}
	return error;
}

EXPORT int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	if (!channel || !event)
		return status(FAIL(EINVAL, "an argument is NULL"));
	for (;;) {
		struct cm_event *own = (struct cm_event *)warpcm_queue_take(__func__, channel->fd);
		if (!own)
			return -1;

		int error = apply(own, channel);
		if (error && own->rdma.listen_id) { /* the request is rejected, and the program never sees it */
			rdma_destroy_id(own->rdma.id);
			rdma_ack_cm_event(&own->rdma);
			continue;
		}
		if (error) {
			own->rdma.event = RDMA_CM_EVENT_ADDR_ERROR;
			own->rdma.status = -error;
		}
		*event = &own->rdma;
		return 0;
	}
}

static void acknowledge(struct cm_event *event)
{
	if (event->link.source)
		warpcm_source_ack(event->link.source, 1);
	event->link.source = NULL;
}

EXPORT int rdma_ack_cm_event(struct rdma_cm_event *event)
{
	if (!event)
		return status(FAIL(EINVAL, "the event is NULL"));
	acknowledge(own_event(event));
	free(own_event(event));
	return 0;
}

int await_event(struct rdma_cm_id *id)
{
	do {
		drop_kept_event(id);
		if (rdma_get_cm_event(id->channel, &id->event) != 0)
			return errno;
		acknowledge(own_event(id->event)); /* keeping it is not to hold up any destroy */
	} while (id->event->event == RDMA_CM_EVENT_ADDR_CHANGE);
	return id->event->event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED : -id->event->status;
}
