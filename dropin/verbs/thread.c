/* Takes a thread of the program into the core and out again.
 *
 * Go code must not be unwound by a cancellation, nor interrupted by a handler that exits, jumps
 * away or calls us again. So both wait until the call is over, which is never long: all
 * waiting for events is done in C. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>

#include "verbs.h"

/* The program's handlers run on this stack. Go would supply one of 32 KiB. */
enum { SIGNAL_STACK = 1 << 20, GUARD = 64 << 10 };

static __thread struct {
	volatile sig_atomic_t depth; /* of sections */
	int cancel_state;            /* before the outermost */
	_Atomic uint64_t blocked;    /* bit n - 1 is set if signal n waits for the section's end */

	const struct warpcm_core *core; /* the one that the thread is prepared for */
	char *stack;                    /* the guard and the signal stack, or NULL */
	stack_t former_stack;
} self;

void begin_section(void)
{
	if (self.depth++ == 0)
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &self.cancel_state);
}

static void unblock_signals(void)
{
	uint64_t blocked = atomic_exchange(&self.blocked, 0);
	sigset_t set;

	sigemptyset(&set);
	for (; blocked; blocked &= blocked - 1)
		sigaddset(&set, __builtin_ctzll(blocked) + 1);
	pthread_sigmask(SIG_UNBLOCK, &set, NULL);
}

void end_section(void)
{
	int error = errno;

	if (self.depth == 1)
		pthread_setcancelstate(self.cancel_state, NULL);
	if (--self.depth == 0 && atomic_load(&self.blocked))
		unblock_signals();
	errno = error;
}

bool in_section(void)
{
	return self.depth > 0;
}

void unblock_later(int number)
{
	atomic_fetch_or(&self.blocked, UINT64_C(1) << (number - 1));
}

static pthread_key_t stack_key;
static int stack_key_error;

/* Runs when the thread ends. */
static void free_signal_stack(void *stack)
{
	stack_t current;

	if (sigaltstack(NULL, &current) != 0)
		return;
	if (current.ss_sp != (char *)stack + GUARD || sigaltstack(&self.former_stack, NULL) == 0)
		munmap(stack, GUARD + SIGNAL_STACK);
	self.stack = NULL;
	self.core = NULL;
}

static void create_stack_key(void)
{
	stack_key_error = pthread_key_create(&stack_key, free_signal_stack);
}

static int provide_signal_stack(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	stack_t *former = &self.former_stack;

	if (self.stack || sigaltstack(NULL, former) != 0 || former->ss_flags & SS_ONSTACK ||
	    (!(former->ss_flags & SS_DISABLE) && former->ss_size >= SIGNAL_STACK))
		return 0;
	pthread_once(&once, create_stack_key);
	if (stack_key_error)
		return stack_key_error;

	char *stack = mmap(NULL, GUARD + SIGNAL_STACK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
	if (stack == MAP_FAILED)
		return ENOMEM;
	if (mprotect(stack + GUARD, SIGNAL_STACK, PROT_READ | PROT_WRITE) != 0 ||
	    pthread_setspecific(stack_key, stack) != 0) {
		munmap(stack, GUARD + SIGNAL_STACK);
		return ENOMEM;
	}
	self.stack = stack;
	return sigaltstack(&(stack_t){.ss_sp = stack + GUARD, .ss_size = SIGNAL_STACK}, NULL) == 0 ? 0 : errno;
}

int prepare_thread(const char *call, const struct warpcm_core *core)
{
	sigset_t all;
	sigset_t mask;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &mask);
	int error = provide_signal_stack();
	if (!error) {
		core->attach_thread();
		self.core = core;
		/* Go has unblocked several signals. It needs only these, to survive a fault in a buffer. */
		sigdelset(&mask, SIGSEGV);
		sigdelset(&mask, SIGBUS);
	}
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
	return error ? warpcm_fail(call, error, "cannot give this thread a stack for signals") : 0;
}

EXPORT const struct warpcm_core *warpcm_enter(const char *call)
{
	const struct warpcm_core *core = loaded_core();

	if (!core) {
		warpcm_fail(call, EINVAL,
			    "the object is not one of this process: it is NULL, or was made before a fork");
		return NULL;
	}
	begin_section();
	if (self.core != core && prepare_thread(call, core) != 0) {
		end_section();
		return NULL;
	}
	return core;
}

EXPORT int warpcm_leave(int result)
{
	end_section();
	if (result > 0)
		errno = result;
	return result;
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

EXPORT void warpcm_lock(void)
{
	begin_section();
	pthread_mutex_lock(&lock);
}

EXPORT void warpcm_unlock(void)
{
	pthread_mutex_unlock(&lock);
	end_section();
}
