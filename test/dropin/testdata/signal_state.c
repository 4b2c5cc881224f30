/* The program's signal actions and masks stay its own. */
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include "process.h"
#include "work.h"

enum { PORTABLE_FLAGS = SA_SIGINFO | SA_ONSTACK | SA_RESTART | SA_NODEFER | SA_NOCLDSTOP };

static atomic_int handled;

static void count(int signal)
{
	(void)signal;
	handled++;
}

static void count_with_info(int signal, siginfo_t *info, void *context)
{
	handled += info->si_signo == signal && context;
}

static void check_action(int signal, const struct sigaction *want)
{
	struct sigaction got;
	row("signal %d", signal);
	OK(sigaction(signal, NULL, &got));
	CHECK(got.sa_handler == want->sa_handler);
	EQ(got.sa_flags & PORTABLE_FLAGS, want->sa_flags & PORTABLE_FLAGS);
	for (int other = 1; other < SIGSYS; other++)
		EQ(sigismember(&got.sa_mask, other), sigismember(&want->sa_mask, other));
}

CASE(signal_actions_survive_first_use, "")
{
	struct sigaction before[NSIG], action = {.sa_handler = count, .sa_flags = SA_NODEFER};
	sigset_t mask, after;
	sigaddset(&action.sa_mask, SIGHUP);
	OK(sigaction(SIGUSR1, &action, NULL));
	check_action(SIGUSR1, &action);
	CHECK(signal(SIGINT, SIG_IGN) != SIG_ERR);
	sigemptyset(&mask);
	sigaddset(&mask, SIGUSR2);
	sigaddset(&mask, SIGURG);
	OK(pthread_sigmask(SIG_SETMASK, &mask, NULL));
	bool valid[NSIG] = {false};
	for (int signal = 1; signal < NSIG; signal++)
		valid[signal] = sigaction(signal, NULL, &before[signal]) == 0;

	CONNECTS();
	OK(pthread_sigmask(SIG_SETMASK, NULL, &after));
	for (int signal = 1; signal < NSIG; signal++) {
		/* The core handles these. It passes on faults that are not its own, and Linux never sends SIGSTKFLT. */
		if (valid[signal] && signal != SIGSEGV && signal != SIGBUS && signal != SIGFPE && signal != SIGSTKFLT)
			check_action(signal, &before[signal]);
		EQ(sigismember(&after, signal), sigismember(&mask, signal));
	}
}

CASE(sigaction_reports_what_was_installed, "")
{
	static const int signals[] = {SIGUSR1, SIGURG, SIGPIPE, SIGSEGV, SIGPROF, SIGCHLD};
	struct sigaction action = {.sa_sigaction = count_with_info, .sa_flags = SA_SIGINFO | SA_RESTART}, old;
	sigaddset(&action.sa_mask, SIGTERM);
	CONNECTS();
	for (size_t i = 0; i < COUNT(signals); i++) {
		struct sigaction original;
		handled = 0;
		OK(sigaction(signals[i], &action, &original));
		check_action(signals[i], &action);
		OK(raise(signals[i]));
		EQ(handled, 1);
		CHECK(signal(signals[i], count) == action.sa_handler);
		OK(sigaction(signals[i], &original, &old));
		CHECK(old.sa_handler == count && old.sa_flags & SA_RESTART);
		check_action(signals[i], &original);
	}
	row("SA_RESETHAND");
	action = (struct sigaction){.sa_handler = count, .sa_flags = (int)SA_RESETHAND};
	OK(sigaction(SIGWINCH, &action, NULL));
	handled = 0;
	OK(raise(SIGWINCH));
	OK(raise(SIGWINCH));
	EQ(handled, 1);
	CHECK(signal(SIGWINCH, SIG_DFL) == SIG_DFL);
	row("bad signals");
	FAILS(sigaction(SIGKILL, &action, NULL), EINVAL);
	FAILS(sigaction(0, &action, NULL), EINVAL);
	FAILS(sigaction(NSIG, NULL, &old), EINVAL);
	CHECK(signal(SIGSTOP, count) == SIG_ERR);
}

/* A signal that the program has blocked must find no other thread to take it. */
static void check_blocked_signals_wait(bool before_first_use)
{
	const int signals[] = {SIGTERM, SIGINT, SIGHUP,  SIGQUIT, SIGUSR1, SIGALRM,
			       SIGPIPE, SIGURG, SIGCHLD, SIGPROF, SIGRTMIN};
	struct pair pair = {0};
	sigset_t set;
	sigemptyset(&set);
	for (size_t i = 0; i < COUNT(signals); i++)
		sigaddset(&set, signals[i]);
	if (!before_first_use)
		pair_open(&pair);
	OK(pthread_sigmask(SIG_BLOCK, &set, NULL));
	if (before_first_use)
		pair_open(&pair);
	int fd = signalfd(-1, &set, SFD_NONBLOCK);
	for (size_t i = 0; i < 2 * COUNT(signals); i++) {
		int signal = signals[i / 2];
		row("signal %d", signal);
		OK(kill(getpid(), signal));
		EXCHANGE(&pair, i);
		struct signalfd_siginfo info;
		if (i % 2) {
			EQ(read(fd, &info, sizeof(info)), sizeof(info));
			EQ(info.ssi_signo, signal);
		} else {
			EQ(sigtimedwait(&set, NULL, &(struct timespec){0}), signal);
		}
	}
	pair_close(&pair);
}

CASE(sigwait_blocked_before_first_use, "daemon")
{
	check_blocked_signals_wait(true);
}

CASE(sigwait_blocked_after_first_use, "")
{
	check_blocked_signals_wait(false);
}

/* Go's runtime would send SIGURG to preempt a long call or to collect garbage. */
CASE(sigurg_is_the_programs, "")
{
	struct pair pair = {.a.size = 1 << 22, .b.size = 1 << 22};
	CHECK(signal(SIGURG, count) == SIG_DFL);
	pair_open(&pair);
	for (int i = 0; i < 40; i++) {
		POST_AT(i, IBV_WR_RDMA_READ, &pair.a, &pair.b, 0, 1 << 22);
		CONNECTS();
		EXPECT_DONE(pair.a.send_cq, i, IBV_WC_RDMA_READ);
	}
	EQ(handled, 0);
	OK(kill(getpid(), SIGURG));
	AWAIT(handled == 1);
	pair_close(&pair);
}

static void write_to_broken_pipe(void)
{
	int fds[2];
	OK(pipe(fds));
	OK(close(fds[0]));
	FAILS(write(fds[1], "x", 1), EPIPE);
	OK(close(fds[1]));
}

CASE(sigpipe_is_the_programs, "")
{
	struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT);
	CHECK(signal(SIGPIPE, count) != SIG_ERR);
	for (int round = 0; round < 3; round++) {
		struct end end = {0};
		pid_t child = fork_child();
		if (child == 0) {
			end_connect(&end, LOOPBACK, PORT);
			send_message(&end, 1);
			sleep_ms(PATIENCE_MS);
			_exit(1);
		}
		end_accept(&end, listener);
		receive_message(&end, 1);
		/* Write on until the peer's death shows. */
		OK(kill(child, SIGKILL));
		struct ibv_wc wc = {0};
		for (int64_t deadline = now_ms() + PATIENCE_MS; wc.status == IBV_WC_SUCCESS;) {
			POST_AT(1, IBV_WR_RDMA_WRITE, &end, &end, 0, 0);
			AWAIT(ibv_poll_cq(end.send_cq, 1, &wc) == 1);
			CHECK(now_ms() < deadline);
		}
		OK(rdma_ack_cm_event(TAKE_EVENT(end.id->channel, end.id, RDMA_CM_EVENT_DISCONNECTED)));
		EQ(reap(child), -SIGKILL);
		end_close(&end);
	}
	EQ(handled, 0);
	write_to_broken_pipe();
	EQ(handled, 1);
	close_id(listener);
}

static void touch_inaccessible_page(void)
{
	volatile uint8_t *page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(page != MAP_FAILED);
	*page = 1;
}

/* AddressSanitizer has its own report for SIGSEGV. */
CASE(signal_default_actions_kill, "no-asan")
{
	static const int signals[] = {SIGTERM, SIGINT, SIGQUIT, SIGALRM, SIGPIPE, SIGABRT, SIGSEGV};
	OK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
	for (size_t i = 0; i < COUNT(signals); i++) {
		row("signal %d", signals[i]);
		pid_t child = fork_child();
		if (child == 0) {
			struct pair pair = {0};
			CHECK(signal(signals[i], SIG_DFL) != SIG_ERR);
			pair_open(&pair);
			if (signals[i] == SIGPIPE)
				write_to_broken_pipe();
			else if (signals[i] == SIGABRT)
				abort();
			else if (signals[i] == SIGSEGV)
				touch_inaccessible_page();
			else
				OK(kill(getpid(), signals[i]));
			sleep_ms(PATIENCE_MS / 2);
			_exit(1);
		}
		EQ(reap(child), -signals[i]);
	}
}

static sigjmp_buf before_fault;

static void jump_back(int signal)
{
	siglongjmp(before_fault, signal);
}

CASE(sigsegv_is_the_programs, "")
{
	struct sigaction action = {.sa_handler = jump_back};
	OK(sigaction(SIGSEGV, &action, NULL));
	for (volatile int i = 0; i < 2; i++) {
		CONNECTS();
		if (sigsetjmp(before_fault, 1) == 0) {
			touch_inaccessible_page();
			fail("the page was accessible");
		}
	}
	pid_t child = fork_child();
	if (child == 0) {
		CONNECTS();
		if (sigsetjmp(before_fault, 1) == 0)
			touch_inaccessible_page();
		else
			exit(7);
		exit(1);
	}
	EQ(reap(child), 7);
}
