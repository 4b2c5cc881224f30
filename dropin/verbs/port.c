/* The port's state under WARPCM_FAIL, and the events that tell each open context of a change. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "verbs.h"

struct watcher {
	LIST_ENTRY(watcher) in_all;
	struct ibv_context *context;
	struct warpcm_source events;
};

static atomic_bool down;

/* Either lock is enough to read the list, and a change takes both, this one first.
 * warpcm_lock keeps it whole across a fork, but cannot be held while an event is queued. */
static pthread_mutex_t reporting = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, watcher) watchers;

static void lock_watchers(void)
{
	begin_section();
	pthread_mutex_lock(&reporting);
	warpcm_lock();
}

static void unlock_watchers(void)
{
	warpcm_unlock();
	pthread_mutex_unlock(&reporting);
	end_section();
}

bool port_is_down(void)
{
	return down;
}

int watch_port(const char *call, struct ibv_context *context)
{
	if (!*warpcm_settings()->fail)
		return 0;
	struct watcher *watcher = warpcm_allocate(call, sizeof(*watcher));
	if (!watcher)
		return ENOMEM;
	watcher->context = context;
	warpcm_source_init(&watcher->events, context->async_fd);
	lock_watchers();
	LIST_INSERT_HEAD(&watchers, watcher, in_all);
	unlock_watchers();

	int error = warpcm_load(call); /* the core has the faults' parser and their clock */
	if (error)
		unwatch_port(context);
	return error;
}

void unwatch_port(struct ibv_context *context)
{
	struct watcher *watcher;

	lock_watchers();
	LIST_FOREACH (watcher, &watchers, in_all) {
		if (watcher->context == context) {
			LIST_REMOVE(watcher, in_all);
			break;
		}
	}
	unlock_watchers();
	if (watcher)
		warpcm_source_close(&watcher->events, free);
	free(watcher);
}

void report_port_event(bool active)
{
	struct ibv_async_event event = {
		.element.port_num = WARPCM_PORT,
		.event_type = active ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR,
	};
	struct watcher *watcher;

	begin_section();
	pthread_mutex_lock(&reporting);
	down = !active;
	LIST_FOREACH (watcher, &watchers, in_all)
		report_async_event(&watcher->events, event);
	pthread_mutex_unlock(&reporting);
	end_section();
}

void renew_port(void)
{
	struct watcher *watcher;

	down = false;
	pthread_mutex_init(&reporting, NULL);
	LIST_FOREACH (watcher, &watchers, in_all) {
		watcher->events.unread_count = watcher->events.unacked = 0;
		warpcm_source_init(&watcher->events, watcher->context->async_fd);
	}
}
