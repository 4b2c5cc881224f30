/* Event queues: completion channels, a context's asynchronous events, and rdma_cm's channels.
 *
 * Each is a list and an eventfd that counts its entries. Waiting is a read(2) in C, so poll,
 * O_NONBLOCK, EINTR, SA_RESTART and cancellation all work as they do with a kernel's descriptor. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/uio.h>
#include <unistd.h>

#include "verbs.h"

struct warpcm_queue {
	LIST_ENTRY(warpcm_queue) in_all;
	struct warpcm_events events;
	int fd;              /* -1 once it is closed */
	unsigned references; /* its sources, and 1 until it is closed */
};

static LIST_HEAD(, warpcm_queue) all_queues;

static int new_counter(void)
{
	return eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
}

EXPORT struct warpcm_queue *warpcm_queue_open(const char *call, int *fd)
{
	struct warpcm_queue *queue = warpcm_allocate(call, sizeof(*queue));

	if (!queue)
		return NULL;
	*fd = queue->fd = new_counter();
	if (queue->fd < 0) {
		warpcm_fail(call, errno, "cannot open a descriptor: %m");
		free(queue);
		return NULL;
	}
	TAILQ_INIT(&queue->events);
	queue->references = 1;
	warpcm_lock();
	LIST_INSERT_HEAD(&all_queues, queue, in_all);
	warpcm_unlock();
	return queue;
}

static void release(struct warpcm_queue *queue)
{
	if (queue && --queue->references == 0)
		free(queue);
}

EXPORT void warpcm_queue_close(struct warpcm_queue *queue)
{
	warpcm_lock();
	LIST_REMOVE(queue, in_all);
	close(queue->fd);
	queue->fd = -1;
	release(queue);
	warpcm_unlock();
}

static void enqueue(struct warpcm_queue *queue, struct warpcm_event *event)
{
	if (!queue)
		return;
	TAILQ_INSERT_TAIL(&queue->events, event, in_queue);
	if (queue->fd >= 0)
		eventfd_write(queue->fd, 1);
}

/* If a reader has the event's count already, or the kernel cannot read without waiting, some
 * reader finds no event for its count, and waits again. */
static void withdraw(struct warpcm_queue *queue, struct warpcm_event *event)
{
	eventfd_t count;

	if (!queue)
		return;
	TAILQ_REMOVE(&queue->events, event, in_queue);
	if (queue->fd >= 0)
		(void)!preadv2(queue->fd, &(struct iovec){&count, sizeof(count)}, 1, -1, RWF_NOWAIT);
}

EXPORT struct warpcm_event *warpcm_queue_take(struct warpcm_queue *queue)
{
	struct warpcm_event *event = NULL;
	eventfd_t count;

	while (!event && read(queue->fd, &count, sizeof(count)) == sizeof(count)) {
		warpcm_lock();
		event = TAILQ_FIRST(&queue->events);
		if (event) {
			TAILQ_REMOVE(&queue->events, event, in_queue);
			TAILQ_REMOVE(&event->source->unread, event, in_source);
			event->source->unread_count--;
			event->source->unacked++;
		}
		warpcm_unlock();
	}
	return event;
}

/* The events that are dropped here are those of inherited objects, which the child cannot use. */
void renew_queues(void)
{
	struct warpcm_queue *queue;

	LIST_FOREACH (queue, &all_queues, in_all) {
		int flags = fcntl(queue->fd, F_GETFL);
		int fd = new_counter();

		TAILQ_INIT(&queue->events);
		if (fd >= 0 && flags >= 0 && fcntl(fd, F_SETFL, flags) == 0)
			dup3(fd, queue->fd, O_CLOEXEC);
		if (fd >= 0)
			close(fd);
	}
}

EXPORT void warpcm_source_init(struct warpcm_source *source, struct warpcm_queue *queue)
{
	TAILQ_INIT(&source->unread);
	warpcm_source_move(source, queue);
}

EXPORT bool warpcm_source_push(struct warpcm_source *source, struct warpcm_event *event, unsigned limit)
{
	if (exiting())
		limit = 0;
	warpcm_lock();
	bool room = source->unread_count < limit;
	if (room) {
		event->source = source;
		source->unread_count++;
		TAILQ_INSERT_TAIL(&source->unread, event, in_source);
		enqueue(source->queue, event);
	} else {
		free(event);
	}
	warpcm_unlock();
	return room;
}

EXPORT void warpcm_source_ack(struct warpcm_source *source, unsigned count)
{
	warpcm_lock();
	source->unacked -= count < source->unacked ? count : source->unacked;
	if (source->unacked == 0 && source->waiter) {
		sem_post(source->waiter);
		source->waiter = NULL;
	}
	warpcm_unlock();
}

EXPORT void warpcm_source_move(struct warpcm_source *source, struct warpcm_queue *queue)
{
	struct warpcm_event *event;
	sem_t acked;
	int cancel_state;

	warpcm_lock();
	TAILQ_FOREACH (event, &source->unread, in_source) {
		withdraw(source->queue, event);
		enqueue(queue, event);
	}
	if (queue)
		queue->references++;
	release(source->queue);
	source->queue = queue;
	bool wait = source->unacked > 0;
	if (wait) {
		sem_init(&acked, 0, 0);
		source->waiter = &acked;
	}
	warpcm_unlock();

	if (!wait)
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	while (sem_wait(&acked) != 0)
		continue; /* a handler has run */
	warpcm_lock();    /* the last to acknowledge has let go of the source */
	warpcm_unlock();
	pthread_setcancelstate(cancel_state, NULL);
}

EXPORT void warpcm_source_close(struct warpcm_source *source, void (*discard)(void *event))
{
	warpcm_source_move(source, NULL);
	for (struct warpcm_event *event = TAILQ_FIRST(&source->unread), *next; event; event = next) {
		next = TAILQ_NEXT(event, in_source);
		discard(event);
	}
}
