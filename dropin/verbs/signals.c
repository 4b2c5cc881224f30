/* Keeps the program's signal handlers out of Go code.
 *
 * Once the core is loaded, a relay stands in for each handler. If its thread is inside one of our
 * calls, the relay puts the signal off until that call returns. Blocking signals round each call
 * would do the same, for two system calls a time.
 *
 * To see handlers that are installed later, this library defines sigaction and signal. Those take
 * effect if it is preloaded or linked, and not if it is opened with dlopen. Until the core is
 * loaded they only pass the call on. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "verbs.h"

typedef int sigaction_function(int, const struct sigaction *, struct sigaction *);
typedef sighandler_t signal_function(int, sighandler_t);

static atomic_bool relaying;
__thread bool loading_go;

/* What the program installed, for the signals whose handler is the relay. On Linux a handler
 * without SA_SIGINFO may be passed the two further arguments too. */
static struct {
	void (*_Atomic handler)(int, siginfo_t *, void *);
	atomic_int flags;
} programs[NSIG];

/* The definitions that ours hide. dlsym is not safe in a handler, so a constructor finds them. */
static sigaction_function *_Atomic next_sigaction;
static signal_function *_Atomic next_signal;
static signal_function *_Atomic next_sysv_signal;

/* If this library is only another's dependency, the C library comes before it, and ours hide nothing. */
static void *find_hidden(const char *name)
{
	void *next = dlsym(RTLD_NEXT, name);

	return next ? next : dlsym(RTLD_DEFAULT, name);
}

__attribute__((constructor)) static void find_next(void)
{
	if (next_sigaction)
		return;
	next_signal = (signal_function *)find_hidden("signal");
	next_sysv_signal = (signal_function *)find_hidden("sysv_signal");
	next_sigaction = (sigaction_function *)find_hidden("sigaction");
}

/* A signal that reports a fault cannot wait, and Go has handlers of its own for some. */
static bool can_wait(int number)
{
	switch (number) {
	case SIGSEGV:
	case SIGBUS:
	case SIGFPE:
	case SIGILL:
	case SIGTRAP:
	case SIGSYS:
	case SIGABRT:
	case SIGSTKFLT: /* the core has taken it */
		return false;
	default:
		return number > 0 && number < NSIG && number <= 64;
	}
}

static void relay(int number, siginfo_t *info, void *context)
{
	if (!in_section()) {
		programs[number].handler(number, info, context);
		return;
	}
	int error = errno;
	struct sigaction action;
	sigset_t set;

	if (programs[number].flags & SA_RESETHAND && next_sigaction(number, NULL, &action) == 0) {
		action.sa_sigaction = relay; /* the program has not had its one signal yet */
		action.sa_flags |= SA_SIGINFO;
		next_sigaction(number, &action, NULL);
	}
	/* The signal stays blocked and pending, here and after the return, until the section ends. */
	sigemptyset(&set);
	sigaddset(&set, number);
	pthread_sigmask(SIG_BLOCK, &set, NULL);
	sigaddset(&((ucontext_t *)context)->uc_sigmask, number);
	unblock_later(number);
	syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), number, info);
	errno = error;
}

static bool is_handler(const struct sigaction *action)
{
	return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN && action->sa_sigaction != relay;
}

EXPORT int sigaction(int sig, const struct sigaction *act, struct sigaction *oact)
{
	find_next();
	/* If Go's runtime could not see the relay's SA_ONSTACK, it would add that flag to the program's action. */
	if (!relaying || !can_wait(sig) || loading_go)
		return next_sigaction(sig, act, oact);

	void (*former_handler)(int, siginfo_t *, void *) = programs[sig].handler;
	int former_flags = programs[sig].flags;
	struct sigaction relayed;

	if (act && is_handler(act)) {
		programs[sig].handler = act->sa_sigaction;
		programs[sig].flags = act->sa_flags;
		relayed = *act;
		relayed.sa_sigaction = relay;
		relayed.sa_flags |= SA_SIGINFO | SA_ONSTACK; /* a goroutine's stack has no room for a signal */
		act = &relayed;
	}
	int result = next_sigaction(sig, act, oact);
	if (result == 0 && oact && oact->sa_sigaction == relay) {
		const int ours = SA_SIGINFO | SA_ONSTACK;

		oact->sa_sigaction = former_handler;
		oact->sa_flags = (oact->sa_flags & ~ours) | (former_flags & ours);
	}
	return result;
}

/* Relays the signal's handler, if it has one that is not relayed yet. */
static void relay_signal(int number)
{
	struct sigaction action;

	if (can_wait(number) && next_sigaction(number, NULL, &action) == 0 && is_handler(&action))
		sigaction(number, &action, NULL);
}

void relay_signals(void)
{
	find_next();
	relaying = true;
	for (int number = 1; number < NSIG; number++)
		relay_signal(number);
}

/* The C library's signal does not call our sigaction. It is left to choose the flags. */
static sighandler_t install(signal_function *next, int number, sighandler_t handler)
{
	if (!relaying || !can_wait(number))
		return next(number, handler);

	struct sigaction former = {0};

	sigaction(number, NULL, &former);
	if (next(number, handler) == SIG_ERR)
		return SIG_ERR;
	relay_signal(number);
	return former.sa_handler;
}

EXPORT sighandler_t signal(int sig, sighandler_t handler)
{
	find_next();
	return install(next_signal, sig, handler);
}

EXPORT sighandler_t sysv_signal(int sig, sighandler_t handler)
{
	find_next();
	return install(next_sysv_signal, sig, handler);
}

/* The names that signal has under other feature macros. */
__asm__(".globl bsd_signal\n.set bsd_signal, signal\n.globl __sysv_signal\n.set __sysv_signal, sysv_signal");
