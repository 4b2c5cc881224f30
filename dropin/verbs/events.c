/* Event queues: completion channels, a context's asynchronous events, and rdma_cm's channels.
 *
 * Each is a list and an eventfd that counts its entries. Waiting is a read(2) in C, so poll,
 * O_NONBLOCK, EINTR, SA_RESTART and cancellation all work as they do with a kernel's descriptor. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "fdtable.h"
#include "verbs.h"

struct warpcm_queue {
	struct warpcm_events events;
	int fd;              /* -1 once it is closed */
	unsigned references; /* its sources, and 1 until it is closed */
	unsigned serial;     /* tells it from a later queue that has its descriptor */
	bool inherited;      /* all its sources are those of the parent process */
};

/* The open queues, by descriptor. A reader finds its queue here after each wait, since another
 * thread may have closed it meanwhile, as rping and others do when they finish. */
static struct fd_table queues;
static unsigned queues_opened;

static struct warpcm_queue *find_queue(int fd)
{
	return fd_table_find(&queues, fd);
}

static int new_counter(void)
{
	return eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
}

EXPORT int warpcm_queue_open(const char *call)
{
	struct warpcm_queue *queue = warpcm_allocate(call, sizeof(*queue));

	if (!queue)
		return -1;
	TAILQ_INIT(&queue->events);
	queue->references = 1;
	warpcm_lock();
	queue->serial = ++queues_opened;
	int fd = queue->fd = new_counter();
	if (fd < 0 || !fd_table_store(&queues, fd, queue)) {
		warpcm_fail(call, errno, "cannot open a descriptor: %m");
		if (fd >= 0)
			close(fd);
		free(queue);
		fd = -1;
	}
	warpcm_unlock();
	return fd;
}

static void release(struct warpcm_queue *queue)
{
	if (queue && --queue->references == 0)
		free(queue);
}

EXPORT void warpcm_queue_close(int fd)
{
	warpcm_lock();
	struct warpcm_queue *queue = find_queue(fd);
	if (queue) {
		fd_table_store(&queues, fd, NULL);
		close(fd);
		queue->fd = -1;
		release(queue);
	}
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

/* Removes the queue's oldest event, if it has one. */
static struct warpcm_event *pop(struct warpcm_queue *queue)
{
	struct warpcm_event *event = TAILQ_FIRST(&queue->events);

	if (event) {
		TAILQ_REMOVE(&queue->events, event, in_queue);
		TAILQ_REMOVE(&event->source->unread, event, in_source);
		event->source->unread_count--;
		event->source->unacked++;
	}
	return event;
}

static struct warpcm_event *take(const char *call, int fd)
{
	struct warpcm_event *event = NULL;
	eventfd_t count;

	warpcm_lock();
	const struct warpcm_queue *first = find_queue(fd);
	int error = first ? (first->inherited ? EINVAL : 0) : EBADF;
	unsigned serial = first ? first->serial : 0;
	warpcm_unlock();
	if (error) {
		warpcm_fail(call, error, "the channel has been destroyed, or serves only objects from before a fork");
		return NULL;
	}
	while (!event && read(fd, &count, sizeof(count)) == sizeof(count)) {
		warpcm_lock();
		struct warpcm_queue *queue = find_queue(fd);
		bool closed = !queue || queue->serial != serial;
		event = closed ? NULL : pop(queue);
		warpcm_unlock();
		if (closed) { /* a read of the kernel's would go on waiting */
			pause();
			break;
		}
	}
	return event;
}

/* A program may destroy a channel and exit, while another thread is on its way back to read it.
 * Our exit handler takes a while to close the connections. If that thread's read failed meanwhile, it
 * could report an error and exit with another status. So it waits for the process to end. */
EXPORT struct warpcm_event *warpcm_queue_take(const char *call, int fd)
{
	struct warpcm_event *event = take(call, fd);

	if (!event && errno == EBADF)
		await_exit();
	return event;
}

/* All eventfds have the same inode. */
static bool same_inode(int a, int b)
{
	struct stat first;
	struct stat second;

	return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

/* The events that are dropped here are those of inherited objects, which the child cannot use. */
void renew_queues(void)
{
	for (int fd = 0; fd < queues.slots; fd++) {
		struct warpcm_queue *queue = find_queue(fd);

		if (!queue)
			continue;
		int flags = fcntl(fd, F_GETFL);
		int fresh = new_counter();

		TAILQ_INIT(&queue->events);
		queue->inherited = queue->references > 1;
		/* A program that becomes a daemon may have closed the descriptor, and opened another in its place. */
		if (flags < 0 || (fresh >= 0 && !same_inode(fresh, fd)))
			fd_table_store(&queues, fd, NULL);
		else if (fresh >= 0 && fcntl(fresh, F_SETFL, flags) == 0)
			dup3(fresh, fd, O_CLOEXEC);
		if (fresh >= 0)
			close(fresh);
	}
}

EXPORT void warpcm_source_init(struct warpcm_source *source, int fd)
{
	TAILQ_INIT(&source->unread);
	warpcm_source_move(source, fd);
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

EXPORT void warpcm_source_move(struct warpcm_source *source, int fd)
{
	struct warpcm_event *event;
	sem_t acked;
	int cancel_state;

	warpcm_lock();
	struct warpcm_queue *queue = find_queue(fd);
	TAILQ_FOREACH (event, &source->unread, in_source) {
		withdraw(source->queue, event);
		enqueue(queue, event);
	}
	if (queue) {
		queue->references++;
		queue->inherited = false;
	}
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
	warpcm_source_move(source, -1);
	for (struct warpcm_event *event = TAILQ_FIRST(&source->unread), *next; event; event = next) {
		next = TAILQ_NEXT(event, in_source);
		discard(event);
	}
}
