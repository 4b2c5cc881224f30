/* Low resource limits, and resources that must not leak. */
#include <signal.h>
#include <sys/resource.h>

#include "process.h"
#include "work.h"

/* Sets a soft limit, and returns the old one. */
static rlim_t set_limit(int resource, rlim_t value)
{
	struct rlimit limit;
	OK(getrlimit(resource, &limit));
	rlim_t old = limit.rlim_cur;
	limit.rlim_cur = value;
	OK(setrlimit(resource, &limit));
	return old;
}

/* AddressSanitizer itself needs terabytes of addresses. */
CASE(limit_on_addresses, "no-asan")
{
	rlim_t old = set_limit(RLIMIT_AS, 500 << 20);
	struct ibv_context *context = open_device();
	struct rdma_cm_id *id;
	NOT_MADE(ibv_alloc_pd(context), ENOMEM);
	FAILS(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP), ENOMEM);
	set_limit(RLIMIT_AS, old);
	CONNECTS();
	OK(ibv_close_device(context));
}

CASE(limit_on_addresses_at_each_size, "no-asan")
{
	enum { REFUSED = 3 };
	int status = REFUSED;
	for (rlim_t mb = 256; mb <= 8192; mb += mb < 3072 ? 256 : 1024) {
		row("%d MB", (int)mb);
		pid_t child = fork_child();
		if (child == 0) {
			set_limit(RLIMIT_AS, mb << 20);
			if (!ibv_alloc_pd(open_device())) {
				EQ(errno, ENOMEM);
				exit(REFUSED);
			}
			CONNECTS();
			exit(0);
		}
		status = reap(child);
		CHECK(status == 0 || status == REFUSED);
	}
	EQ(status, 0);
}

/* Connects to PORT, and returns 0 or the errno of the step that failed. */
static int try_to_connect(void)
{
	struct ibv_qp_init_attr attr = {.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
	struct rdma_cm_id *id;
	if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) ||
	    rdma_resolve_addr(id, NULL, address(LOOPBACK, PORT), PATIENCE_MS) || rdma_resolve_route(id, PATIENCE_MS) ||
	    rdma_create_qp(id, NULL, &attr) || rdma_connect(id, NULL))
		return errno;
	return 0;
}

/* AddressSanitizer needs descriptors of its own. */
CASE(limit_on_descriptors_at_first_use, "no-asan")
{
	enum { ENOUGH = 32 };
	int listening = gate_new(), status = EMFILE;
	pid_t server = fork_child();
	if (server == 0) {
		struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT);
		struct end end = {0};
		gate_open(listening);
		end_accept(&end, listener);
		EXPECT_EVENT(end.id, RDMA_CM_EVENT_DISCONNECTED, 0);
		exit(0);
	}
	gate_wait(listening);
	for (int spare = 0; status != 0; spare++) {
		row("%d spare descriptors", spare);
		CHECK(spare <= ENOUGH);
		pid_t child = fork_child();
		if (child == 0) {
			set_limit(RLIMIT_NOFILE, count_descriptors() + spare);
			exit(try_to_connect());
		}
		status = reap(child);
		if (status != 0 || spare == 0)
			EQ(status, EMFILE);
	}
	EQ(reap(server), 0);
}

CASE(limit_on_descriptors_later, "")
{
	struct pair pair = {0};
	struct rdma_cm_id *id = new_id();
	pair_open(&pair);
	rlim_t old = set_limit(RLIMIT_NOFILE, 3);
	NOT_MADE(rdma_create_event_channel(), EMFILE);
	NOT_MADE(ibv_create_comp_channel(pair.a.pd->context), EMFILE);
	NOT_MADE(ibv_open_device(pair.a.pd->context->device), EMFILE);
	FAILS(rdma_bind_addr(id, address(LOOPBACK, PORT)), EMFILE);
	EXCHANGE(&pair, 1);
	set_limit(RLIMIT_NOFILE, old);
	OK(rdma_bind_addr(id, address(LOOPBACK, PORT)));
	CONNECTS();
	close_id(id);
	pair_close(&pair);
}

CASE(connections_leave_no_descriptor, "daemon")
{
	CONNECTS();
	int descriptors = count_descriptors();
	for (int i = 0; i < 40; i++)
		CONNECTS();
	AWAIT(count_descriptors() <= descriptors);
}
