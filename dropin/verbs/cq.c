/* Completion queues and their channels. */
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "verbs.h"

enum {
	/* A caller is spinning from the poll that follows so many empty ones. A spinner takes the
	 * sockets from the background, which would be wrong for one that looks once and goes on to
	 * sleep or to watch its memory. */
	EMPTY_POLLS_BEFORE_SPIN = 2,
	/* There is one event for each ibv_req_notify_cq, and they are all alike. */
	MAX_UNREAD_EVENTS = 1 << 16,
};

EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	if (!context) {
		FAIL(EINVAL, "the context is NULL");
		return NULL;
	}
	struct ibv_comp_channel *channel = NEW(struct ibv_comp_channel);
	if (!channel)
		return NULL;
	channel->context = context;
	channel->fd = warpcm_queue_open(__func__);
	if (channel->fd < 0) {
		free(channel);
		return NULL;
	}
	return channel;
}

static int count_users(struct ibv_comp_channel *channel, int change)
{
	warpcm_lock();
	int users = channel->refcnt += change;
	warpcm_unlock();
	return users;
}

EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	if (!channel)
		return FAIL(EINVAL, "the channel is NULL");
	if (count_users(channel, 0) > 0)
		return FAIL(EBUSY, "the channel is in use: destroy its CQs first");
	warpcm_queue_close(channel->fd);
	free(channel);
	return 0;
}

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
				    struct ibv_comp_channel *channel, int comp_vector)
{
	if (!context || comp_vector < 0 || comp_vector >= context->num_comp_vectors) {
		FAIL(EINVAL, "the context is NULL, or has no completion vector %d", comp_vector);
		return NULL;
	}
	struct cq *cq = warpcm_load(__func__) == 0 ? NEW(struct cq) : NULL;
	if (!cq)
		return NULL;
	cq->ibv = (struct ibv_cq){.context = context, .channel = channel, .cq_context = cq_context, .cqe = cqe};
	if (CORE(create_cq, &cq->ibv) != 0) {
		free(cq);
		return NULL;
	}
	warpcm_source_init(&cq->events, channel ? channel->fd : -1);
	if (channel)
		count_users(channel, 1);
	return &cq->ibv;
}

EXPORT int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
	return CORE(resize_cq, cq, cqe);
}

EXPORT int ibv_destroy_cq(struct ibv_cq *cq)
{
	int error = CORE(destroy_cq, cq);

	if (error)
		return error;
	warpcm_source_close(&((struct cq *)cq)->events, free);
	if (cq->channel)
		count_users(cq->channel, -1);
	free(cq);
	return 0;
}

static int64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* The peer, or a thread of the core, may need this very CPU, so a spinner yields it. But that
 * adds a tenth to its latency. So once many yields in a row have run nobody else, it makes few. */
static void share_cpu(void)
{
	enum { SWITCH_NS = 3000, IDLE_YIELDS = 32, POLLS_PER_YIELD = 16 };
	static __thread unsigned idle_yields;
	static __thread unsigned polls;

	if (idle_yields == IDLE_YIELDS && ++polls % POLLS_PER_YIELD != 0)
		return;
	int64_t start = now_ns();
	sched_yield();
	if (now_ns() - start >= SWITCH_NS)
		idle_yields = 0;
	else if (idle_yields < IDLE_YIELDS)
		idle_yields++;
}

int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *wc)
{
	struct cq *own = (struct cq *)cq;
	unsigned empty = atomic_load_explicit(&own->empty_polls, memory_order_relaxed);
	bool again = empty >= EMPTY_POLLS_BEFORE_SPIN;
	const struct warpcm_core *core = warpcm_enter("ibv_poll_cq");

	if (!core)
		return -errno;
	int n = core->poll_cq(cq, room, wc, again && !own->armed);
	warpcm_leave(0);
	if (exiting()) /* another thread is closing the connections, whose flushes are not the program's to see */
		n = 0;
	if (n != 0 || !again)
		atomic_store_explicit(&own->empty_polls, n == 0 ? empty + 1 : 0, memory_order_relaxed);
	else
		share_cpu();
	return n;
}

int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	struct cq *own = (struct cq *)cq;

	own->armed = cq->channel != NULL;
	own->empty_polls = 0;
	return CORE(req_notify_cq, cq, solicited_only);
}

void report_cq_event(struct ibv_cq *cq)
{
	struct cq *own = (struct cq *)cq;
	struct warpcm_event *event = cq->channel ? NEW(struct warpcm_event) : NULL;

	own->armed = false;
	if (event)
		warpcm_source_push(&own->events, event, MAX_UNREAD_EVENTS);
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	if (!channel || !cq || !cq_context) {
		FAIL(EINVAL, "an argument is NULL");
		return -1;
	}
	struct warpcm_event *event = warpcm_queue_take(__func__, channel->fd);
	if (!event)
		return -1;
	*cq = (struct ibv_cq *)((char *)event->source - offsetof(struct cq, events));
	*cq_context = (*cq)->cq_context;
	free(event);
	return 0;
}

EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
	warpcm_source_ack(&((struct cq *)cq)->events, nevents);
}
