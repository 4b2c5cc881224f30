/* rdma_cm's event channels: waiting, order, migration and destruction. */
#include "process.h"
#include "work.h"

static void start_resolving(struct rdma_cm_id *id)
{
	OK(rdma_resolve_addr(id, NULL, address(LOOPBACK, PORT), PATIENCE_MS));
}

CASE(channel_polls, "daemon")
{
	struct rdma_event_channel *channel = MADE(rdma_create_event_channel());
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;
	OK(rdma_create_id(channel, &id, &event, RDMA_PS_TCP));
	CHECK(id->channel == channel && id->context == &event && id->verbs == NULL && id->qp == NULL);
	EQ(id->ps, RDMA_PS_TCP);
	EQ(id->qp_type, IBV_QPT_RC);
	set_nonblocking(channel->fd);
	CHECK(!readable(channel->fd, 0));
	FAILS(rdma_get_cm_event(channel, &event), EAGAIN);

	start_resolving(id);
	CHECK(readable(channel->fd, PATIENCE_MS));
	CHECK(readable(channel->fd, 0));
	EXPECT_EVENT(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	CHECK(!readable(channel->fd, QUIET_MS));
	FAILS(rdma_get_cm_event(channel, &event), EAGAIN);
	close_id(id);
}

CASE(channel_keeps_each_ids_order, "daemon")
{
	enum { IDS = 20 };
	static const enum rdma_cm_event_type order[] = {RDMA_CM_EVENT_ADDR_RESOLVED, RDMA_CM_EVENT_ROUTE_RESOLVED};
	struct rdma_event_channel *channel = MADE(rdma_create_event_channel());
	struct rdma_cm_id *ids[IDS];
	struct rdma_cm_event *events[IDS * COUNT(order)];
	size_t steps[IDS] = {0};
	for (int i = 0; i < IDS; i++) {
		OK(rdma_create_id(channel, &ids[i], &steps[i], RDMA_PS_TCP));
		start_resolving(ids[i]);
	}
	for (size_t i = 0; i < COUNT(events); i++) {
		CHECK(readable(channel->fd, PATIENCE_MS));
		OK(rdma_get_cm_event(channel, &events[i]));
		size_t step = (*(size_t *)events[i]->id->context)++;
		CHECK(step < COUNT(order));
		EQ(events[i]->event, order[step]);
		if (step == 0)
			OK(rdma_resolve_route(events[i]->id, PATIENCE_MS));
	}
	CHECK(!readable(channel->fd, QUIET_MS));
	for (size_t i = COUNT(events); i-- > 0;) /* in any order */
		OK(rdma_ack_cm_event(events[i]));
	for (int i = 0; i < IDS; i++)
		OK(rdma_destroy_id(ids[i]));
	rdma_destroy_event_channel(channel);
}

CASE(channel_migration_takes_unread_events, "daemon")
{
	struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT), *bystander;
	struct rdma_event_channel *to = MADE(rdma_create_event_channel());
	struct pair pair = {0};
	end_dial(&pair.a, LOOPBACK, PORT);
	end_create(&pair.b, next_request(listener));
	OK(rdma_accept(pair.b.id, default_param()));
	EXPECT_EVENT(pair.a.id, RDMA_CM_EVENT_ESTABLISHED, 0);
	struct rdma_event_channel *from = pair.b.id->channel;
	CHECK(readable(from->fd, PATIENCE_MS));
	OK(rdma_create_id(from, &bystander, NULL, RDMA_PS_TCP));
	start_resolving(bystander);
	OK(rdma_disconnect(pair.a.id));
	EXPECT_EVENT(pair.a.id, RDMA_CM_EVENT_DISCONNECTED, 0);

	OK(rdma_migrate_id(pair.b.id, to));
	CHECK(pair.b.id->channel == to);
	EXPECT_EVENT(pair.b.id, RDMA_CM_EVENT_ESTABLISHED, 0);
	EXPECT_EVENT(pair.b.id, RDMA_CM_EVENT_DISCONNECTED, 0);
	EXPECT_EVENT(bystander, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	CHECK(!readable(from->fd, QUIET_MS) && !readable(to->fd, 0));
	close_id(bystander);
	pair_close(&pair);
	close_id(listener);
}

CASE(channel_migration_takes_unread_requests, "")
{
	struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT);
	struct rdma_event_channel *from = listener->channel, *to = MADE(rdma_create_event_channel());
	struct end a = {0};
	end_dial(&a, LOOPBACK, PORT);
	CHECK(readable(from->fd, PATIENCE_MS));
	OK(rdma_migrate_id(listener, to));
	CHECK(!readable(from->fd, 0));
	rdma_destroy_event_channel(from);

	struct rdma_cm_event *event = TAKE_EVENT(to, NULL, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct rdma_cm_id *request = event->id;
	CHECK(request->channel == to);
	OK(rdma_ack_cm_event(event));
	struct end b = {0};
	end_create(&b, request);
	OK(rdma_accept(request, default_param()));
	EXPECT_EVENT(a.id, RDMA_CM_EVENT_ESTABLISHED, 0);
	EXPECT_EVENT(request, RDMA_CM_EVENT_ESTABLISHED, 0);
	OK(rdma_destroy_id(listener));
	end_close(&a);
	end_close(&b);
}

CASE(channel_migration_to_and_from_synchronous, "")
{
	struct rdma_cm_id *id = new_id();
	struct rdma_event_channel *channel = id->channel;
	OK(rdma_migrate_id(id, NULL));
	FAILS(rdma_migrate_id(id, NULL), EINVAL);
	start_resolving(id);
	CHECK(id->verbs != NULL);
	EQ(MADE(id->event)->event, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(!readable(channel->fd, QUIET_MS));

	OK(rdma_migrate_id(id, channel));
	CHECK(id->channel == channel && id->event == NULL);
	OK(rdma_resolve_route(id, PATIENCE_MS));
	EXPECT_EVENT(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	close_id(id);
}

CASE(channel_forgets_a_destroyed_id, "daemon")
{
	struct rdma_cm_id *kept = new_id(), *id;
	struct rdma_cm_event *event;
	set_nonblocking(kept->channel->fd);
	for (int i = 0; i < 20; i++) {
		OK(rdma_create_id(kept->channel, &id, NULL, RDMA_PS_TCP));
		start_resolving(id);
		if (i % 2) /* otherwise the event may be still to come */
			CHECK(readable(kept->channel->fd, PATIENCE_MS));
		OK(rdma_destroy_id(id));
		CHECK(!readable(kept->channel->fd, 0));
		FAILS(rdma_get_cm_event(kept->channel, &event), EAGAIN);
	}
	resolve(kept, LOOPBACK, PORT);
	close_id(kept);
}

static void destroy_id(void *id)
{
	OK(rdma_destroy_id(id));
}

static void make_synchronous(void *id)
{
	OK(rdma_migrate_id(id, NULL));
}

CASE(channel_waits_for_acknowledgements, "")
{
	struct rdma_cm_id *id = new_id();
	struct rdma_event_channel *channel = id->channel;
	struct task task;
	start_resolving(id);
	struct rdma_cm_event *event = TAKE_EVENT(channel, id, RDMA_CM_EVENT_ADDR_RESOLVED);
	task_start(&task, make_synchronous, id);
	task_blocked(&task);
	OK(rdma_ack_cm_event(event));
	task_join(&task);

	OK(rdma_migrate_id(id, channel));
	OK(rdma_resolve_route(id, PATIENCE_MS));
	event = TAKE_EVENT(channel, id, RDMA_CM_EVENT_ROUTE_RESOLVED);
	task_start(&task, destroy_id, id);
	task_blocked(&task);
	CHECK(event->id->channel == channel); /* the id is still there */
	OK(rdma_ack_cm_event(event));
	task_join(&task);
	rdma_destroy_event_channel(channel);
}

/* A request's event counts against the listener, so its new id can be destroyed first. */
CASE(channel_request_holds_its_listener, "")
{
	struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT);
	struct rdma_event_channel *channel = listener->channel;
	struct end a = {0};
	struct task task;
	end_dial(&a, LOOPBACK, PORT);
	struct rdma_cm_event *event = TAKE_EVENT(channel, NULL, RDMA_CM_EVENT_CONNECT_REQUEST);
	task_start(&task, destroy_id, event->id);
	task_join(&task);
	EXPECT_REJECTED(a.id, REJECT_BY_PEER);
	task_start(&task, destroy_id, listener);
	task_blocked(&task);
	OK(rdma_ack_cm_event(event));
	task_join(&task);
	rdma_destroy_event_channel(channel);
	end_close(&a);
}

CASE(channel_listener_destroyed_with_unread_request, "iwarp daemon")
{
	struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT);
	struct rdma_event_channel *channel = listener->channel;
	struct end a = {0};
	end_dial(&a, LOOPBACK, PORT);
	CHECK(readable(channel->fd, PATIENCE_MS));
	OK(rdma_destroy_id(listener));
	CHECK(!readable(channel->fd, 0));
	OK(rdma_ack_cm_event(TAKE_EVENT(a.id->channel, a.id, RDMA_CM_EVENT_REJECTED)));
	rdma_destroy_event_channel(channel);
	end_close(&a);
}

static void read_an_event(void *channel)
{
	struct rdma_cm_event *event;
	rdma_get_cm_event(channel, &event);
}

/* rping ends like this. The reader goes on waiting, as it does on a kernel's descriptor. */
CASE(channel_destroyed_under_a_reader, "")
{
	struct rdma_cm_id *id = listen_on(LOOPBACK, PORT);
	struct task reader;
	task_start(&reader, read_an_event, id->channel);
	task_blocked(&reader);
	close_id(id);
	CONNECTS();
	task_blocked(&reader);
	OK(pthread_cancel(reader.thread));
	CHECK(task_join(&reader) == PTHREAD_CANCELED);
}
