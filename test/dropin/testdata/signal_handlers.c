/* Signal handlers that run while the program is inside the libraries. */
#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>

#include "process.h"
#include "waits.h"

enum { FAST_US = 250, SIGNALS = 200, FRAME_SIZE = 60000 };

static atomic_int handled;

static void install(void (*handler)(int), int flags)
{
	struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
	OK(sigaction(SIGALRM, &action, NULL));
}

/* Sends SIGALRM to the process, not to one thread, at this period. 0 stops it. */
static void set_timer(int us)
{
	struct itimerval timer = {{0, us}, {0, us}};
	OK(setitimer(ITIMER_REAL, &timer, NULL));
}

static void count(int signal)
{
	(void)signal;
	/* NOLINTBEGIN(bugprone-signal-handler,cert-sig30-c): gettid is a plain system call, and fail does not return */
	if (gettid() != getpid())
		fail("the handler ran on a thread that is not the program's");
	/* NOLINTEND(bugprone-signal-handler,cert-sig30-c) */
	handled++;
}

CASE(signal_interrupts_waits, "")
{
	install(count, 0);
	for (enum wait_kind kind = 0; kind < WAIT_KINDS; kind++) {
		struct wait wait;
		wait_open(&wait, kind);
		set_timer(5000);
		FAILS(wait_call(&wait), EINTR);
		set_timer(0);
		wait_satisfy(&wait);
		OK(wait_call(&wait));
		wait_close(&wait);
	}
}

static void satisfy_after_signals(void *wait)
{
	AWAIT(handled >= 10);
	wait_satisfy(wait);
}

CASE(signal_restarts_waits, "")
{
	sigset_t alarm;
	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	install(count, SA_RESTART);
	for (enum wait_kind kind = 0; kind < WAIT_KINDS; kind++) {
		struct wait wait;
		struct task task;
		wait_open(&wait, kind);
		handled = 0;
		OK(pthread_sigmask(SIG_BLOCK, &alarm, NULL));
		task_start(&task, satisfy_after_signals, &wait);
		OK(pthread_sigmask(SIG_UNBLOCK, &alarm, NULL));
		set_timer(1000);
		OK(wait_call(&wait));
		set_timer(0);
		task_join(&task);
		wait_close(&wait);
	}
}

static void use_large_frame(int signal)
{
	volatile uint8_t frame[FRAME_SIZE];
	for (size_t i = 0; i < sizeof(frame); i += 64)
		frame[i] = signal;
	count(frame[0]);
}

static void check_traffic_under_signals(bool with_signal, bool before_first_use)
{
	struct pair pair = {0};
	if (!before_first_use)
		pair_open(&pair);
	if (with_signal)
		CHECK(signal(SIGALRM, use_large_frame) == SIG_DFL);
	else
		install(use_large_frame, 0);
	set_timer(FAST_US);
	if (before_first_use)
		pair_open(&pair);
	handled = 0;
	unsigned round = 0;
	AWAIT((exchange(&pair, round++), handled >= SIGNALS));
	pair_close(&pair);
	set_timer(0);
}

CASE(handler_from_signal_before_first_use, "")
{
	check_traffic_under_signals(true, true);
}

CASE(handler_from_signal_after_first_use, "")
{
	check_traffic_under_signals(true, false);
}

CASE(handler_from_sigaction_before_first_use, "daemon")
{
	check_traffic_under_signals(false, true);
}

CASE(handler_from_sigaction_after_first_use, "")
{
	check_traffic_under_signals(false, false);
}

/* Polls an empty CQ without pause, so that most signals find the thread inside the call. */
static void poll_until_handled(struct ibv_cq *cq, int signals)
{
	struct ibv_wc wc;
	for (int64_t deadline = now_ms() + PATIENCE_MS; handled < signals;) {
		for (int i = 0; i < 100; i++)
			EQ(ibv_poll_cq(cq, 1, &wc), 0);
		CHECK(now_ms() < deadline);
	}
}

static void exit_with_7(int signal)
{
	(void)signal;
	exit(7);
}

CASE(handler_exits, "")
{
	for (int i = 0; i < 5; i++) {
		pid_t child = fork_child();
		if (child == 0) {
			struct pair pair = {0};
			pair_open(&pair);
			install(exit_with_7, 0);
			struct itimerval once = {.it_value = {0, 3000}};
			OK(setitimer(ITIMER_REAL, &once, NULL));
			poll_until_handled(pair.a.recv_cq, 1);
			exit(1);
		}
		EQ(reap(child), 7);
	}
}

static sigjmp_buf before_polling;

static void jump_back(int signal)
{
	count(signal);
	if (handled < SIGNALS)
		siglongjmp(before_polling, 1);
}

CASE(handler_jumps_out, "")
{
	static struct pair pair;
	pair_open(&pair);
	install(jump_back, 0);
	if (sigsetjmp(before_polling, 1) == 0)
		set_timer(FAST_US);
	poll_until_handled(pair.a.recv_cq, SIGNALS);
	set_timer(0);
	EXCHANGE(&pair, 1);
	pair_close(&pair);
	int state;
	OK(pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, &state));
	EQ(state, PTHREAD_CANCEL_ENABLE);
}

static struct pair handlers_pair;

static void exchange_in_handler(int signal)
{
	int saved = errno;
	if (handled < SIGNALS / 4)
		exchange(&handlers_pair, handled);
	count(signal);
	errno = saved;
}

CASE(handler_calls_verbs, "")
{
	struct pair pair = {0};
	pair_open(&pair);
	pair_open(&handlers_pair);
	install(exchange_in_handler, 0);
	set_timer(4 * FAST_US);
	poll_until_handled(pair.a.recv_cq, SIGNALS / 4);
	set_timer(0);
	EXCHANGE(&pair, 1);
	pair_close(&handlers_pair);
	pair_close(&pair);
}

enum { QUEUED = 300 };
static atomic_int times_seen[QUEUED];

static void check_value(int signal, siginfo_t *info, void *context)
{
	sigset_t mask;
	pthread_sigmask(SIG_BLOCK, NULL, &mask);
	if (!context || info->si_code != SI_QUEUE || !sigismember(&mask, signal) || !sigismember(&mask, SIGUSR2))
		fail("the handler lacks its siginfo, context or mask");
	times_seen[info->si_value.sival_int]++;
	handled++;
}

static void queue_signals(void *thread)
{
	for (int i = 0; i < QUEUED; i++) {
		if (i % 10 == 0)
			AWAIT(handled >= i);
		OK(pthread_sigqueue(*(pthread_t *)thread, SIGRTMIN + 1, (union sigval){.sival_int = i}));
	}
}

/* Those that arrive during a call may change places. */
CASE(handler_gets_every_queued_signal, "")
{
	struct sigaction action = {.sa_sigaction = check_value, .sa_flags = SA_SIGINFO};
	struct pair pair = {0};
	struct task sender;
	pthread_t self = pthread_self();
	sigaddset(&action.sa_mask, SIGUSR2);
	OK(sigaction(SIGRTMIN + 1, &action, NULL));
	pair_open(&pair);
	task_start(&sender, queue_signals, &self);
	poll_until_handled(pair.a.recv_cq, QUEUED);
	task_join(&sender);
	EQ(handled, QUEUED);
	for (int i = 0; i < QUEUED; i++)
		EQ(times_seen[i], 1);
	pair_close(&pair);
}
