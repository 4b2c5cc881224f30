//go:build dropin

/* Keeps the program's signals away from Go's threads.
 *
 * Each of those threads unblocks SIGCHLD, SIGPROF and SIGRTMIN as it starts, whatever mask it has inherited, and would
 * take them from a program that waits for them. It unblocks SIGSTKFLT too, which Linux never raises. So the thread
 * starts with that one pending, and the handler blocks them all again before another can be delivered. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <ucontext.h>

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

/* Go creates its threads with every signal blocked. */
static void *begin_thread(void *block)
{
	struct start start = *(struct start *)block;

	free(block);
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
