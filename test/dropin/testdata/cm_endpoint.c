/* Synchronous ids and endpoints, with the helpers of rdma_verbs.h. */
#include <rdma/rdma_verbs.h>

#include "process.h"
#include "work.h"

enum { SIZE = 256 };

static struct rdma_cm_id *new_endpoint(int flags)
{
	struct rdma_addrinfo hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP}, *info;
	struct ibv_qp_init_attr attr = {.cap = {4, 4, 1, 1, 16}, .sq_sig_all = 1};
	struct rdma_cm_id *id;
	OK(rdma_getaddrinfo(LOOPBACK, "7174", &hints, &info));
	OK(rdma_create_ep(&id, info, NULL, &attr));
	rdma_freeaddrinfo(info);
	return id;
}

static void check_completion(int (*get)(struct rdma_cm_id *, struct ibv_wc *), struct rdma_cm_id *id, void *context)
{
	struct ibv_wc wc = {0};
	EQ(get(id, &wc), 1);
	EQ(wc.status, IBV_WC_SUCCESS);
	EQ(wc.wr_id, (uintptr_t)context);
}

/* Rejects one request, and answers the message of the next. */
static void serve(void *listener)
{
	struct rdma_cm_id *id;
	uint8_t buffer[SIZE];
	OK(rdma_get_request(listener, &id));
	OK(rdma_reject(id, "busy", 5));
	rdma_destroy_ep(id);

	OK(rdma_get_request(listener, &id));
	CHECK(id->qp && id->pd && id->send_cq && id->recv_cq && id->send_cq_channel && id->recv_cq_channel);
	EQ(MADE(id->event)->event, RDMA_CM_EVENT_CONNECT_REQUEST);
	SAME_TEXT(id->event->param.conn.private_data, "hello");
	struct ibv_mr *mr = MADE(rdma_reg_msgs(id, buffer, SIZE));
	OK(rdma_post_recv(id, mr, buffer, SIZE, mr));
	struct rdma_conn_param param = {.private_data = "welcome", .private_data_len = 8};
	OK(rdma_accept(id, &param));
	check_completion(rdma_get_recv_comp, id, mr);
	FILLED(buffer, SIZE, 1);
	fill(buffer, 16, 2);
	OK(rdma_post_send(id, buffer, buffer, 16, NULL, IBV_SEND_INLINE));
	check_completion(rdma_get_send_comp, id, buffer);
	OK(rdma_disconnect(id));
	OK(rdma_dereg_mr(mr));
	rdma_destroy_ep(id);
}

CASE(endpoints, "iwarp daemon")
{
	struct rdma_cm_id *listener = new_endpoint(RAI_PASSIVE);
	struct task server;
	CHECK(listener->qp == NULL);
	OK(rdma_listen(listener, 0));
	task_start(&server, serve, listener);

	struct rdma_cm_id *id = new_endpoint(0);
	FAILS(rdma_connect(id, NULL), ECONNREFUSED);
	EQ(MADE(id->event)->event, RDMA_CM_EVENT_REJECTED);
	SAME_TEXT(id->event->param.conn.private_data, "busy");
	rdma_destroy_ep(id);

	id = new_endpoint(0);
	uint8_t buffer[2][SIZE];
	struct ibv_mr *mr = MADE(rdma_reg_msgs(id, buffer, sizeof(buffer)));
	OK(rdma_post_recv(id, buffer[1], buffer[1], SIZE, mr));
	struct rdma_conn_param param = {.private_data = "hello", .private_data_len = 6};
	OK(rdma_connect(id, &param));
	EQ(MADE(id->event)->event, RDMA_CM_EVENT_ESTABLISHED);
	SAME_TEXT(id->event->param.conn.private_data, "welcome");
	fill(buffer[0], SIZE, 1);
	OK(rdma_post_send(id, buffer[0], buffer[0], SIZE, mr, 0));
	check_completion(rdma_get_send_comp, id, buffer[0]);
	check_completion(rdma_get_recv_comp, id, buffer[1]);
	FILLED(buffer[1], 16, 2);
	OK(rdma_disconnect(id));
	task_join(&server);
	OK(rdma_dereg_mr(mr));
	rdma_destroy_ep(id);
	rdma_destroy_ep(listener);
}

CASE(synchronous_id, "iwarp daemon")
{
	struct rdma_cm_id *id;
	OK(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	OK(rdma_resolve_addr(id, NULL, address(LOOPBACK, PORT), PATIENCE_MS));
	SAME_TEXT(ip_of(rdma_get_local_addr(id)), LOOPBACK);
	OK(rdma_resolve_route(id, PATIENCE_MS));
	EQ(MADE(id->event)->event, RDMA_CM_EVENT_ROUTE_RESOLVED);

	struct ibv_qp_init_attr_ex attr = {.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
	OK(rdma_create_qp_ex(id, &attr));
	CHECK(id->qp->pd == id->pd && id->qp->send_cq == id->send_cq && id->qp->recv_cq == id->recv_cq);
	FAILS(rdma_connect(id, NULL), ECONNREFUSED);
	rdma_destroy_qp(id);
	CHECK(id->qp == NULL && id->send_cq == NULL && id->recv_cq == NULL);
	OK(rdma_destroy_id(id));
}

CASE(srq_of_an_id, "")
{
	struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT);
	struct end a = {0};
	uint8_t buffer[SIZE];
	end_dial(&a, LOOPBACK, PORT);
	struct rdma_cm_id *id = next_request(listener);
	struct ibv_srq_init_attr srq_attr = {.attr = {4, 1, 0}};
	OK(rdma_create_srq(id, NULL, &srq_attr));
	CHECK(id->srq && id->srq->pd == id->pd);
	struct ibv_qp_init_attr attr = {.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
	OK(rdma_create_qp(id, NULL, &attr));
	CHECK(id->qp->srq == id->srq);
	struct ibv_mr *mr = MADE(rdma_reg_msgs(id, buffer, SIZE));
	OK(rdma_post_recv(id, mr, buffer, SIZE, mr));
	OK(rdma_accept(id, NULL));
	EXPECT_EVENT(a.id, RDMA_CM_EVENT_ESTABLISHED, 0);
	send_message(&a, 3);
	check_completion(rdma_get_recv_comp, id, mr);
	FILLED(buffer, 100, 3);

	rdma_destroy_qp(id);
	rdma_destroy_srq(id);
	CHECK(id->srq == NULL);
	OK(rdma_dereg_mr(mr));
	close_id(id);
	end_close(&a);
	close_id(listener);
}
