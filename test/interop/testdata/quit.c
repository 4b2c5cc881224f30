/* Connects to an IPv4 server, and ends without sending a message.
 *
 * usage: quit ADDRESS PORT ORD established|signal exit|destroy|disconnect
 *
 * It ends as soon as the connection is established, or else on SIGUSR1, whatever has become of
 * rdma_connect by then. "exit" releases nothing, "destroy" releases everything, and "disconnect"
 * calls rdma_disconnect before it does. The last line of output is "done". */
#include <arpa/inet.h>
#include <err.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TIMEOUT_MS = 60000 };

#define CHECK(call)                          \
	do {                                 \
		if (call)                    \
			err(1, "%s", #call); \
	} while (0)

static void expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	CHECK(rdma_get_cm_event(channel, &event));
	if (event->event != type)
		errx(1, "got %s (%d), want %s", rdma_event_str(event->event), event->status, rdma_event_str(type));
	CHECK(rdma_ack_cm_event(event));
}

int main(int argc, char **argv)
{
	struct sockaddr_in server = {.sin_family = AF_INET};
	if (argc != 6 || inet_pton(AF_INET, argv[1], &server.sin_addr) != 1)
		errx(2, "usage: quit ADDRESS PORT ORD established|signal exit|destroy|disconnect");
	server.sin_port = htons(atoi(argv[2]));
	struct rdma_conn_param param = {.responder_resources = 1, .initiator_depth = atoi(argv[3])};
	const char *when = argv[4], *how = argv[5];

	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGUSR1);
	CHECK(sigprocmask(SIG_BLOCK, &signals, NULL));

	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;
	CHECK(!channel);
	CHECK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	CHECK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&server, TIMEOUT_MS));
	expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(rdma_resolve_route(id, TIMEOUT_MS));
	expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);

	struct ibv_pd *pd = ibv_alloc_pd(id->verbs);
	CHECK(!pd);
	struct ibv_cq *cq = ibv_create_cq(id->verbs, 2, NULL, NULL, 0);
	CHECK(!cq);
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
	};
	CHECK(rdma_create_qp(id, pd, &attr));
	CHECK(rdma_connect(id, &param));

	int number;
	if (strcmp(when, "established") == 0)
		expect(channel, RDMA_CM_EVENT_ESTABLISHED);
	else
		CHECK(sigwait(&signals, &number));

	if (strcmp(how, "disconnect") == 0)
		CHECK(rdma_disconnect(id));
	if (strcmp(how, "exit") != 0) {
		rdma_destroy_qp(id);
		CHECK(ibv_destroy_cq(cq));
		CHECK(ibv_dealloc_pd(pd));
		CHECK(rdma_destroy_id(id));
		rdma_destroy_event_channel(channel);
	}
	puts("done");
	return 0;
}
