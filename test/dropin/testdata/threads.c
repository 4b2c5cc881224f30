/* Threads that are cancelled, that come and go, and that share objects. */
#include <ucontext.h>

#include "process.h"
#include "waits.h"

static void call_wait(void *wait)
{
	OK(wait_call(wait));
}

CASE(cancel_ends_waits, "")
{
	for (enum wait_kind kind = 0; kind < WAIT_KINDS; kind++) {
		struct wait wait;
		struct task task;
		wait_open(&wait, kind);
		task_start(&task, call_wait, &wait);
		task_blocked(&task);
		OK(pthread_cancel(task.thread));
		CHECK(task_join(&task) == PTHREAD_CANCELED);
		/* The channel still works, and no event is lost. */
		task_start(&task, call_wait, &wait);
		wait_satisfy(&wait);
		CHECK(task_join(&task) == NULL);
		wait_close(&wait);
	}
}

static struct ibv_pd *first_pd;

static void first_call_while_cancelled(void *context)
{
	OK(pthread_cancel(pthread_self()));
	first_pd = ibv_alloc_pd(context);
	pthread_testcancel();
}

CASE(cancel_pending_at_first_use, "daemon")
{
	struct ibv_context *context = open_device();
	struct task task;
	task_start(&task, first_call_while_cancelled, context);
	CHECK(task_join(&task) == PTHREAD_CANCELED);
	CONNECTS();
	OK(ibv_dealloc_pd(MADE(first_pd)));
	OK(ibv_close_device(context));
}

static void poll_until_cancelled(void *cq)
{
	struct ibv_wc wc;
	for (int64_t deadline = now_ms() + PATIENCE_MS; now_ms() < deadline; pthread_testcancel())
		EQ(ibv_poll_cq(cq, 1, &wc), 0);
}

CASE(cancel_while_polling, "")
{
	struct pair pair = {0};
	pair_open(&pair);
	for (unsigned i = 0; i < 20; i++) {
		struct task task;
		task_start(&task, poll_until_cancelled, pair.b.recv_cq);
		sleep_ms(1);
		OK(pthread_cancel(task.thread));
		CHECK(task_join(&task) == PTHREAD_CANCELED);
		EXCHANGE(&pair, i);
	}
	pair_close(&pair);
}

static void exchange_once(void *pair)
{
	exchange(pair, gettid());
}

static void run_short_threads(struct pair *pair, int count)
{
	for (int i = 0; i < count; i++) {
		struct task task;
		task_start(&task, exchange_once, pair);
		task_join(&task);
	}
}

CASE(threads_come_and_go, "")
{
	enum { THREADS = 500 };
	struct pair pair = {0};
	pair_open(&pair);
	run_short_threads(&pair, 20);
	int descriptors = count_descriptors();
	run_short_threads(&pair, THREADS);
	CHECK(count_threads() < THREADS / 4);
	CHECK(count_descriptors() <= descriptors);
	pair_close(&pair);
}

static void connect_repeatedly(void *barrier)
{
	pthread_barrier_wait(barrier);
	for (int i = 0; i < 5; i++)
		connects();
}

CASE(threads_race_to_first_use, "daemon by-number")
{
	struct task tasks[6];
	pthread_barrier_t barrier;
	OK(pthread_barrier_init(&barrier, NULL, COUNT(tasks)));
	for (size_t i = 0; i < COUNT(tasks); i++)
		task_start(&tasks[i], connect_repeatedly, &barrier);
	for (size_t i = 0; i < COUNT(tasks); i++)
		task_join(&tasks[i]);
}

enum { ADDERS = 4, ADDS = 250 };

/* Posts one add at a time, and takes whichever completion comes next. */
static void add_repeatedly(void *arg)
{
	struct pair *pair = arg;
	for (int i = 0; i < ADDS; i++) {
		struct work work = work_at(1, IBV_WR_ATOMIC_FETCH_AND_ADD, &pair->a, &pair->b, 0, 8);
		work.wr.wr.atomic.compare_add = 1;
		POST(&pair->a, &work, 1);
		EXPECT_DONE(pair->a.send_cq, 1, IBV_WC_FETCH_ADD);
	}
}

CASE(threads_share_a_qp, "by-number")
{
	struct pair pair = {0};
	struct task tasks[ADDERS];
	pair_open(&pair);
	for (size_t i = 0; i < ADDERS; i++)
		task_start(&tasks[i], add_repeatedly, &pair);
	for (size_t i = 0; i < ADDERS; i++)
		task_join(&tasks[i]);
	EQ(*(uint64_t *)pair.b.buffer, ADDERS * ADDS);
	EXPECT_EMPTY(pair.a.send_cq);
	pair_close(&pair);
}

enum { SMALL_STACK = 64 << 10 };

static void *connect_on_thread(void *unused)
{
	connects();
	return unused;
}

CASE(thread_with_a_small_stack, "no-asan")
{
	pthread_attr_t attr;
	struct task task;
	OK(pthread_attr_init(&attr));
	long least = sysconf(_SC_THREAD_STACK_MIN);
	OK(pthread_attr_setstacksize(&attr, least > SMALL_STACK ? least : SMALL_STACK));
	OK(pthread_create(&task.thread, &attr, connect_on_thread, NULL));
	task_join(&task);
}

/* AddressSanitizer warns of swapcontext. */
CASE(coroutine_on_another_stack, "no-asan")
{
	static _Alignas(16) char stack[SMALL_STACK];
	static ucontext_t caller, coroutine;
	for (volatile int i = 0; i < 2; i++) {
		OK(getcontext(&coroutine));
		coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof(stack)};
		coroutine.uc_link = &caller;
		makecontext(&coroutine, connects, 0);
		OK(swapcontext(&caller, &coroutine));
		CONNECTS();
	}
}

/* The C library has every thread of the process make this change, the core's too. */
CASE(threads_follow_setuid, "")
{
	struct pair pair = {0};
	pair_open(&pair);
	OK(setuid(getuid()));
	EXCHANGE(&pair, 1);
	pair_close(&pair);
}
