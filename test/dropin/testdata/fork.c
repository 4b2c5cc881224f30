/* Processes that fork, execute and exit. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

#include "process.h"
#include "work.h"

/* Runs in a child: connects to the parent, and passes a message each way. */
static void call_parent(unsigned seed)
{
	struct end end = {0};
	end_connect(&end, LOOPBACK, PORT);
	send_message(&end, seed);
	receive_message(&end, seed + 1);
	end_close(&end);
}

static void answer_child(struct rdma_cm_id *listener, unsigned seed)
{
	struct end end = {0};
	end_accept(&end, listener);
	receive_message(&end, seed);
	send_message(&end, seed + 1);
	EXPECT_EVENT(end.id, RDMA_CM_EVENT_DISCONNECTED, 0);
	end_close(&end);
}

CASE(fork_before_first_use, "daemon")
{
	struct ibv_context *context = open_device();
	int listening = gate_new();
	pid_t child = fork_child();
	if (child == 0) {
		gate_wait(listening);
		call_parent(1);
		exit(0);
	}
	struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT);
	gate_open(listening);
	answer_child(listener, 1);
	EQ(reap(child), 0);
	close_id(listener);
	OK(ibv_close_device(context));
}

CASE(fork_after_first_use, "daemon")
{
	struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT);
	struct pair pair = {0};
	pair_open(&pair);
	EXCHANGE(&pair, 1);
	pid_t child = fork_child();
	if (child == 0) {
		call_parent(10);
		pid_t grandchild = fork_child();
		if (grandchild == 0) {
			call_parent(20);
			CONNECTS();
			exit(0);
		}
		EQ(reap(grandchild), 0);
		CONNECTS();
		exit(0);
	}
	answer_child(listener, 10);
	answer_child(listener, 20);
	EQ(reap(child), 0);
	EXCHANGE(&pair, 2);
	pair_close(&pair);
	close_id(listener);
}

static void check_refused(struct end *end, struct rdma_cm_id *listener)
{
	struct work work = work_at(1, IBV_WR_SEND, end, NULL, 0, 8);
	struct ibv_recv_wr receive = {.sg_list = &work.sge, .num_sge = 1}, *bad_receive;
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_ERR};
	struct ibv_send_wr *bad;
	struct rdma_cm_event *event;
	struct ibv_wc wc;
	work.wr.sg_list = &work.sge;
	CHECK(ibv_post_send(end->qp, &work.wr, &bad) > 0 && bad == &work.wr);
	CHECK(ibv_post_recv(end->qp, &receive, &bad_receive) > 0 && bad_receive == &receive);
	CHECK(ibv_poll_cq(end->recv_cq, 1, &wc) < 0);
	CHECK(ibv_req_notify_cq(end->recv_cq, 0) > 0);
	CHECK(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE) > 0);
	CHECK(ibv_reg_mr(end->pd, end->buffer, 8, 0) == NULL);
	EQ(rdma_disconnect(end->id), -1);
	EQ(rdma_get_cm_event(listener->channel, &event), -1);
}

CASE(fork_refuses_inherited_objects, "daemon")
{
	struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT);
	struct pair pair = {0}, waiting = {0};
	pair_open(&pair);
	end_dial(&waiting.a, LOOPBACK, PORT);
	CHECK(readable(listener->channel->fd, PATIENCE_MS));
	pid_t child = fork_child();
	if (child == 0) {
		row("before the child's first use");
		check_refused(&pair.a, listener);
		CONNECTS();
		row("after the child's first use");
		check_refused(&pair.a, listener);
		/* A child may run its parent's clean-up code. The results do not matter. */
		rdma_destroy_qp(pair.a.id);
		(void)ibv_dereg_mr(pair.a.mr);
		(void)ibv_destroy_cq(pair.a.recv_cq);
		(void)ibv_dealloc_pd(pair.a.pd);
		struct rdma_event_channel *channel = listener->channel;
		(void)rdma_destroy_id(listener);
		rdma_destroy_event_channel(channel);
		CONNECTS();
		exit(0);
	}
	EQ(reap(child), 0);
	EXCHANGE(&pair, 1);
	pair_accept(&waiting, listener); /* the child did not take the request */
	pair_close(&waiting);
	pair_close(&pair);
	close_id(listener);
}

CASE(fork_keeps_nothing_of_the_parents_open, "daemon")
{
	int listening = gate_new(), forked = gate_new(), never = gate_new();
	pid_t peer = fork_child();
	if (peer == 0) {
		struct end end = {0};
		gate_wait(listening);
		end_connect(&end, LOOPBACK, PORT);
		/* A client sends zero-length Writes until it hears from the server, whose kernel would answer
		 * an unread one with a reset. So the server speaks first, and our message is our last. */
		receive_message(&end, 2);
		send_message(&end, 1);
		EXPECT_EVENT(end.id, RDMA_CM_EVENT_DISCONNECTED, 0);
		exit(0);
	}
	pid_t server = fork_child();
	if (server == 0) {
		struct end end = {0};
		struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT), *second = listen_on(LOOPBACK, PORT + 1);
		gate_open(listening);
		end_accept(&end, listener);
		send_message(&end, 2);
		receive_message(&end, 1);
		if (fork() == 0) { /* outlives the server, until the case ends */
			gate_open(forked);
			readable(never, 2 * PATIENCE_MS);
			_exit(0);
		}
		gate_wait(forked);
		close_id(second);
		close_id(listen_on(LOOPBACK, PORT + 1));
		_exit(0); /* with no orderly close, so only the kernel can end the connection */
	}
	int server_status = reap(server), peer_status = reap(peer);
	struct rdma_cm_id *id = new_id();
	AWAIT(rdma_bind_addr(id, address(LOOPBACK, PORT)) == 0);
	gate_open(never);
	EQ(server_status, 0);
	EQ(peer_status, 0);
	close_id(id);
}

/* Programs such as perftest use one port number for a plain connection first, and then for rdma_cm. */
CASE(fork_leaves_the_programs_sockets, "")
{
	int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0), on = 1;
	OK(setsockopt(server, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
	OK(bind(server, address(LOOPBACK, PORT), sizeof(struct sockaddr_in)));
	OK(listen(server, 1));
	OK(connect(client, address(LOOPBACK, PORT), sizeof(struct sockaddr_in)));
	int accepted = accept(server, NULL, NULL);
	OK(close(server));
	struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT);
	pid_t child = fork_child();
	if (child == 0) {
		EQ(write(accepted, "x", 1), 1);
		exit(0);
	}
	EQ(reap(child), 0);
	CHECK(readable(client, PATIENCE_MS));
	close_id(listener);
}

static atomic_bool stop;

static void keep_exchanging(void *pair)
{
	for (unsigned i = 0; !stop; i++)
		exchange(pair, i);
}

/* AddressSanitizer's allocator may be locked in the child of a busy process. */
/* A program that becomes a daemon closes every descriptor, opens its own, and forks again. */
CASE(fork_leaves_a_reused_descriptor, "")
{
	struct ibv_context *context = open_device();
	int log[2];
	char got = 0;
	OK(pipe(log));
	EQ(dup2(log[1], context->async_fd), context->async_fd);
	pid_t child = fork_child();
	if (child == 0) {
		EQ(write(context->async_fd, "x", 1), 1);
		exit(0);
	}
	EQ(reap(child), 0);
	EQ(read(log[0], &got, 1), 1);
	EQ(got, 'x');
	OK(ibv_close_device(context));
}

CASE(fork_beside_a_busy_thread, "no-asan")
{
	struct pair pair = {0};
	struct task busy;
	pair_open(&pair);
	task_start(&busy, keep_exchanging, &pair);
	for (int i = 0; i < 12; i++) {
		pid_t child = fork_child();
		if (child == 0) {
			if (i % 2)
				CONNECTS();
			exit(0);
		}
		EQ(reap(child), 0);
	}
	stop = true;
	task_join(&busy);
	pair_close(&pair);
}

CASE(exec_inherits_no_descriptor, "daemon")
{
	bool was_open[256];
	struct pair pair = {0};
	for (int fd = 0; fd < (int)COUNT(was_open); fd++)
		was_open[fd] = fcntl(fd, F_GETFD) >= 0;
	struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT);
	pair_join(&pair, listener, LOOPBACK);
	for (int fd = 0; fd < (int)COUNT(was_open); fd++) {
		row("descriptor %d", fd);
		CHECK(was_open[fd] || fcntl(fd, F_GETFD) != 0);
	}
	pair_close(&pair);
	close_id(listener);
}

enum { MESSAGES = 200 };

/* A child sends, sees every completion, and exits with a message of ours unread. */
static void check_exit_loses_nothing(uint32_t size, bool late_receives)
{
	struct rdma_cm_id *listener = listen_on(LOOPBACK, 0);
	struct end end = {.size = (size_t)MESSAGES * size, .depth = MESSAGES};
	int port = port_of(listener), ready = gate_new(), sent = gate_new();
	pid_t child = fork_child();
	if (child == 0) {
		end_connect(&end, LOOPBACK, port);
		fill(end.buffer, end.size, 1);
		gate_wait(ready);
		for (size_t i = 0; i < MESSAGES; i++)
			POST_AT(i, IBV_WR_SEND, &end, NULL, i * size, size);
		for (size_t i = 0; i < MESSAGES; i++)
			EXPECT_DONE(end.send_cq, i, IBV_WC_SEND);
		gate_open(sent);
		exit(0);
	}
	end_accept(&end, listener);
	send_message(&end, 2);
	gate_open(ready);
	if (late_receives) {
		gate_wait(sent);
		sleep_ms(QUIET_MS);
	}
	for (size_t i = 0; i < MESSAGES; i++)
		POST_RECV(i, &end, sge_at(&end, i * size, size));
	for (size_t i = 0; i < MESSAGES; i++)
		EXPECT_DONE(end.recv_cq, i, IBV_WC_RECV);
	FILLED(end.buffer, end.size, 1);
	EXPECT_EVENT(end.id, RDMA_CM_EVENT_DISCONNECTED, 0);
	EQ(reap(child), 0);
	end_close(&end);
	close_id(listener);
}

CASE(exit_loses_no_completed_send, "daemon")
{
	row("large messages");
	check_exit_loses_nothing(32768, false);
	row("small messages, and late receives");
	check_exit_loses_nothing(128, true);
}

static struct pair left_open;

static void close_at_exit(void)
{
	exchange(&left_open, 2);
	pair_close(&left_open);
}

CASE(exit_handlers_can_use_verbs, "")
{
	pid_t child = fork_child();
	if (child == 0) {
		OK(atexit(close_at_exit)); /* before first use, so it runs after any handler that the core adds */
		pair_open(&left_open);
		exit(7);
	}
	EQ(reap(child), 7);
}

static void wait_for_ever(void *id)
{
	struct rdma_cm_event *event;
	rdma_get_cm_event(((struct rdma_cm_id *)id)->channel, &event);
}

static void poll_for_ever(void *cq)
{
	struct ibv_wc wc;
	AWAIT(ibv_poll_cq(cq, 1, &wc) > 0);
}

CASE(exit_beside_other_threads, "")
{
	pid_t child = fork_child();
	if (child == 0) {
		struct task waiter, poller;
		pair_open(&left_open);
		task_start(&poller, poll_for_ever, left_open.a.recv_cq);
		task_start(&waiter, wait_for_ever, listen_on(LOOPBACK, 0));
		task_blocked(&waiter);
		exit(7);
	}
	EQ(reap(child), 7);
}

static void read_destroyed_channel(void *channel)
{
	struct rdma_cm_event *event;
	FAILS(rdma_get_cm_event(channel, &event), EBADF);
}

static ssize_t read_while_flushing(void *channel, const char *data, size_t size)
{
	static struct task reader;
	(void)data;
	read_destroyed_channel(channel);
	task_start(&reader, read_destroyed_channel, channel);
	task_blocked(&reader);
	return (ssize_t)size;
}

/* rping's event thread can be this late, and would exit with 255. exit flushes streams after the destructors. */
CASE(exit_hides_a_destroyed_channel_from_other_threads, "")
{
	pid_t child = fork_child();
	if (child == 0) {
		static struct rdma_event_channel destroyed;
		struct rdma_cm_id *id = listen_on(LOOPBACK, 0);
		struct task reader;
		destroyed = *id->channel;
		close_id(id);
		task_start(&reader, read_destroyed_channel, &destroyed);
		task_join(&reader);
		FILE *last = MADE(fopencookie(&destroyed, "w", (cookie_io_functions_t){.write = read_while_flushing}));
		EQ(fputc('x', last), 'x');
		exit(7);
	}
	EQ(reap(child), 7);
}
