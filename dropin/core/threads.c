//go:build dropin

/* Keeps the program's signals away from Go's threads.
 *
 * Each of those threads unblocks SIGCHLD, SIGPROF and SIGRTMIN as it starts, whatever mask it has inherited, and would
 * take them from a program that waits for them. It unblocks SIGSTKFLT too, which Linux never raises. So the thread
 * starts with that one pending, and the handler blocks them all again before another can be delivered. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

struct start {
	void *(*routine)(void *);
	void *argument;
};

static void block_again(int number, siginfo_t *info, void *context)
{
	enum { LOWEST_REAL_TIME = 34 };
	sigset_t *mask = &((ucontext_t *)context)->uc_sigmask;

	(void)info;
	sigaddset(mask, number);
	sigaddset(mask, SIGCHLD);
	sigaddset(mask, SIGPROF);
	sigaddset(mask, LOWEST_REAL_TIME);
}

/* gdb has no name for SIGSTKFLT, and cannot let a thread go on that has had it. */
static bool is_traced(void)
{
	static const char untraced[] = "\nTracerPid:\t0\n";
	char status[1024];
	int fd = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
	ssize_t n = fd < 0 ? -1 : read(fd, status, sizeof(status));

	if (fd >= 0)
		close(fd);
	return n > 0 && !memmem(status, n, untraced, sizeof(untraced) - 1);
}

/* Go creates its threads with every signal blocked. */
static void *begin_thread(void *block)
{
	struct start start = *(struct start *)block;

	free(block);
	if (!is_traced())
		pthread_kill(pthread_self(), SIGSTKFLT);
	return start.routine(start.argument);
}

/* The linker's --wrap sends the core's own calls of pthread_create here. */
int __real_pthread_create(pthread_t *thread, const pthread_attr_t *attr, void *(*routine)(void *), void *argument);

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attr, void *(*routine)(void *), void *argument)
{
	struct sigaction action = {.sa_sigaction = block_again, .sa_flags = SA_SIGINFO | SA_ONSTACK};
	struct start *start = malloc(sizeof(*start));

	if (!start)
		return EAGAIN;
	*start = (struct start){routine, argument};
	sigfillset(&action.sa_mask);
	sigaction(SIGSTKFLT, &action, NULL);
	int error = __real_pthread_create(thread, attr, begin_thread, start);
	if (error)
		free(start);
	return error;
}
