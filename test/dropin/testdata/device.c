/* Listing, opening and querying the device. */
#include <arpa/inet.h>

#include "process.h"
#include "work.h"

CASE(device_list, "iwarp")
{
	const char *setting = getenv("WARPCM_IWARP");
	bool iwarp = setting && strcmp(setting, "1") == 0;
	int count = -1;
	struct ibv_device **list = MADE(ibv_get_device_list(&count));
	EQ(count, 1);
	CHECK(list[1] == NULL);
	SAME_TEXT(ibv_get_device_name(list[0]), "warp0");
	EQ(list[0]->transport_type, iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB);
	EQ(list[0]->node_type, iwarp ? IBV_NODE_RNIC : IBV_NODE_CA);
	__be64 guid = ibv_get_device_guid(list[0]);
	CHECK(guid != 0);

	/* An open device outlives the list. */
	struct ibv_context *context = MADE(ibv_open_device(list[0]));
	ibv_free_device_list(list);
	SAME_TEXT(ibv_get_device_name(context->device), "warp0");
	CHECK(context->num_comp_vectors >= 1);
	struct ibv_device_attr attr;
	struct ibv_device_attr_ex extended;
	OK(ibv_query_device(context, &attr));
	OK(ibv_query_device_ex(context, NULL, &extended));
	EQ(attr.node_guid, guid);
	EQ(attr.phys_port_cnt, 1);
	CHECK(attr.atomic_cap != IBV_ATOMIC_NONE);
	EQ(extended.orig_attr.node_guid, guid);
	EQ(extended.orig_attr.max_qp_wr, attr.max_qp_wr);
	OK(ibv_close_device(context));

	struct ibv_context **contexts = MADE(rdma_get_devices(&count));
	EQ(count, 1);
	CHECK(contexts[1] == NULL);
	struct rdma_cm_id *id = listen_on(LOOPBACK, 0);
	CHECK(id->verbs == contexts[0]);
	EQ(id->port_num, 1);
	close_id(id);
	rdma_free_devices(contexts);
}

CASE(device_limits_are_true, "")
{
	struct ibv_context *context = open_device();
	struct ibv_device_attr limits;
	OK(ibv_query_device(context, &limits));
	struct end end = {0};
	struct ibv_qp_init_attr attr = end_prepare(&end, context);

	OK(ibv_destroy_cq(MADE(ibv_create_cq(context, limits.max_cqe, NULL, NULL, 0))));
	NOT_MADE(ibv_create_cq(context, limits.max_cqe + 1, NULL, NULL, 0), EINVAL);
	NOT_MADE(ibv_create_cq(context, 0, NULL, NULL, 0), EINVAL);
	NOT_MADE(ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors), EINVAL);

	const struct ibv_qp_cap most = {limits.max_qp_wr, limits.max_qp_wr, limits.max_sge, limits.max_sge, 0};
	uint32_t *fields[] = {&attr.cap.max_send_wr, &attr.cap.max_recv_wr, &attr.cap.max_send_sge,
			      &attr.cap.max_recv_sge};
	attr.cap = most;
	OK(ibv_destroy_qp(MADE(ibv_create_qp(end.pd, &attr))));
	for (size_t i = 0; i < COUNT(fields); i++) {
		row("field %zu of ibv_qp_cap", i);
		attr.cap = most;
		++*fields[i];
		NOT_MADE(ibv_create_qp(end.pd, &attr), EINVAL);
	}
	row("the rest");
	attr.cap = (struct ibv_qp_cap){1, 1, 1, 1, 1 << 20};
	NOT_MADE(ibv_create_qp(end.pd, &attr), EINVAL);

	struct ibv_srq_init_attr srq = {.attr = {limits.max_srq_wr, limits.max_srq_sge, 0}};
	OK(ibv_destroy_srq(MADE(ibv_create_srq(end.pd, &srq))));
	srq.attr = (struct ibv_srq_attr){limits.max_srq_wr + 1, 1, 0};
	NOT_MADE(ibv_create_srq(end.pd, &srq), EINVAL);
	srq.attr = (struct ibv_srq_attr){1, limits.max_srq_sge + 1, 0};
	NOT_MADE(ibv_create_srq(end.pd, &srq), EINVAL);
	end_close(&end);
	OK(ibv_close_device(context));
}

CASE(device_port, "iwarp")
{
	struct ibv_context *context = open_device();
	struct ibv_port_attr port;
	OK(ibv_query_port(context, 1, &port));
	EQ(port.state, IBV_PORT_ACTIVE);
	EQ(port.link_layer, IBV_LINK_LAYER_ETHERNET);
	EQ(port.lid, is_iwarp() ? 0 : 1); /* the low half of LOOPBACK */
	CHECK(port.active_mtu >= IBV_MTU_256 && port.active_mtu <= port.max_mtu && port.max_mtu <= IBV_MTU_4096);
	CHECK(port.max_msg_sz >= 1U << 30);
	EQ(ibv_query_port(context, 0, &port), EINVAL);
	EQ(ibv_query_port(context, 2, &port), EINVAL);

	__be16 pkey = 0;
	OK(ibv_query_pkey(context, 1, 0, &pkey));
	EQ(pkey, 0xffff);
	EQ(ibv_get_pkey_index(context, 1, pkey), 0);
	EQ(ibv_query_pkey(context, 1, 1000, &pkey), -1);

	union ibv_gid gid;
	char text[INET6_ADDRSTRLEN];
	OK(ibv_query_gid(context, 1, 0, &gid));
	SAME_TEXT(inet_ntop(AF_INET6, gid.raw, text, sizeof(text)), "::ffff:" LOOPBACK);
	OK(ibv_close_device(context));
}

CASE(device_gids, "link")
{
	struct ibv_context *context = open_device();
	struct ibv_port_attr port;
	struct ibv_gid_entry table[32], entry;
	union ibv_gid gid;
	char text[INET6_ADDRSTRLEN];
	OK(ibv_query_port(context, 1, &port));
	OK(ibv_query_gid(context, 1, 0, &gid));
	SAME_TEXT(inet_ntop(AF_INET6, gid.raw, text, sizeof(text)), "::ffff:" NEAR_V4);

	ssize_t count = ibv_query_gid_table(context, table, COUNT(table), 0);
	CHECK(count >= 2 && count <= port.gid_tbl_len);
	int with_v6 = 0;
	for (ssize_t i = 0; i < count; i++) {
		OK(ibv_query_gid(context, 1, (int)table[i].gid_index, &gid));
		OK(ibv_query_gid_ex(context, 1, table[i].gid_index, &entry, 0));
		SAME_BYTES(gid.raw, table[i].gid.raw, sizeof(gid));
		SAME_BYTES(&entry, &table[i], sizeof(entry));
		EQ(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
		EQ(entry.port_num, 1);
		CHECK(entry.ndev_ifindex != 0);
		with_v6 += strcmp(inet_ntop(AF_INET6, gid.raw, text, sizeof(text)), NEAR_V6) == 0;
	}
	EQ(with_v6, 1);
	CHECK(ibv_query_gid_table(context, table, 1, 0) < 0);
	EQ(ibv_query_gid(context, 1, port.gid_tbl_len, &gid), -1);
	EQ(ibv_query_gid(context, 2, 0, &gid), -1);
	EQ(ibv_query_gid_ex(context, 1, port.gid_tbl_len, &entry, 0), EINVAL);
	OK(ibv_close_device(context));
}

CASE(device_starts_no_thread, "")
{
	EQ(count_threads(), 1);
	int descriptors = count_descriptors();
	struct ibv_context *context = open_device();
	struct ibv_device_attr device;
	struct ibv_port_attr port;
	union ibv_gid gid;
	struct rdma_addrinfo *info;
	OK(ibv_fork_init());
	OK(ibv_query_device(context, &device));
	OK(ibv_query_port(context, 1, &port));
	OK(ibv_query_gid(context, 1, 0, &gid));
	OK(ibv_destroy_comp_channel(MADE(ibv_create_comp_channel(context))));
	OK(ibv_close_device(context));
	EQ(count_descriptors(), descriptors);
	rdma_destroy_event_channel(MADE(rdma_create_event_channel()));
	rdma_free_devices(MADE(rdma_get_devices(NULL)));
	OK(rdma_getaddrinfo(LOOPBACK, "7174", NULL, &info));
	rdma_freeaddrinfo(info);
	EQ(count_threads(), 1);
}

CASE(device_names, "")
{
	SAME_TEXT(rdma_event_str(RDMA_CM_EVENT_ADDR_RESOLVED), "RDMA_CM_EVENT_ADDR_RESOLVED");
	SAME_TEXT(rdma_event_str(RDMA_CM_EVENT_TIMEWAIT_EXIT), "RDMA_CM_EVENT_TIMEWAIT_EXIT");
	SAME_TEXT(ibv_wc_status_str(IBV_WC_SUCCESS), "success");
	for (int i = IBV_WC_SUCCESS; i <= IBV_WC_GENERAL_ERR; i++)
		for (int j = -1; j < i; j++)
			CHECK(strcmp(ibv_wc_status_str(i), ibv_wc_status_str(j)) != 0);
	for (int i = IBV_EVENT_CQ_ERR; i <= IBV_EVENT_GID_CHANGE; i++)
		for (int j = -1; j < i; j++)
			CHECK(strcmp(ibv_event_type_str(i), ibv_event_type_str(j)) != 0);
	CHECK(*rdma_event_str(1000) && *ibv_wc_status_str(1000) && *ibv_event_type_str(1000));
	CHECK(*ibv_port_state_str(1000) && *ibv_node_type_str(1000));
}
