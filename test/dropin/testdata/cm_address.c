/* rdma_cm's addresses: binding, resolving, options, and changes to the link. */
#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>

#include "work.h"

CASE(bind_claims_a_port, "daemon")
{
	struct rdma_cm_id *first = new_id(), *second = new_id();
	EQ(port_of(first), 0);
	OK(rdma_bind_addr(first, address(LOOPBACK, 0)));
	int port = port_of(first);
	CHECK(port != 0);
	SAME_TEXT(ip_of(rdma_get_local_addr(first)), LOOPBACK);
	FAILS(rdma_bind_addr(second, address(LOOPBACK, port)), EADDRINUSE);
	FAILS(rdma_bind_addr(second, address("0.0.0.0", port)), EADDRINUSE);
	FAILS(rdma_bind_addr(second, address(FAR_V4, 0)), EADDRNOTAVAIL);
	struct sockaddr_storage other_family = {.ss_family = AF_UNIX};
	EQ(rdma_bind_addr(second, (struct sockaddr *)&other_family), -1);
	CHECK(errno == EINVAL || errno == EAFNOSUPPORT);
	OK(rdma_listen(first, 1));
	FAILS(rdma_bind_addr(second, address(LOOPBACK, port)), EADDRINUSE);
	close_id(first);
	OK(rdma_bind_addr(second, address(LOOPBACK, port)));
	close_id(second);
}

/* A card has no TIME_WAIT: a server that restarts gets its port back. */
CASE(bind_again_after_connections, "daemon")
{
	for (int i = 0; i < 3; i++) {
		struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT);
		struct pair pair = {0};
		pair_join(&pair, listener, LOOPBACK);
		OK(rdma_disconnect(pair.b.id));
		EXPECT_EVENT(pair.a.id, RDMA_CM_EVENT_DISCONNECTED, 0);
		pair_close(&pair);
		close_id(listener);
	}
}

CASE(bind_chooses_the_source, "link daemon")
{
	struct rdma_cm_id *listener = new_id(), *id = new_id();
	struct pair pair = {0};
	OK(rdma_listen(listener, 0)); /* binds to any address and a free port */
	OK(rdma_resolve_addr(id, address(NEAR_V4, PORT), address(NEAR_V4, port_of(listener)), PATIENCE_MS));
	EXPECT_EVENT(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	OK(rdma_resolve_route(id, PATIENCE_MS));
	EXPECT_EVENT(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	end_create(&pair.a, id);
	OK(rdma_connect(id, default_param()));
	pair_accept(&pair, listener);
	SAME_TEXT(ip_of(rdma_get_peer_addr(pair.b.id)), NEAR_V4);
	EQ(ntohs(rdma_get_dst_port(pair.b.id)), PORT);
	pair_close(&pair);
	close_id(listener);
}

CASE(resolve_a_neighbour, "link daemon")
{
	struct rdma_cm_id *id = new_id();
	char text[INET6_ADDRSTRLEN];
	resolve(id, FAR_V4, PORT);
	SAME_TEXT(ip_of(rdma_get_local_addr(id)), NEAR_V4);
	SAME_TEXT(ip_of(rdma_get_peer_addr(id)), FAR_V4);
	EQ(ntohs(rdma_get_dst_port(id)), PORT);
	SAME_TEXT(inet_ntop(AF_INET6, id->route.addr.addr.ibaddr.sgid.raw, text, sizeof(text)), "::ffff:" NEAR_V4);
	SAME_TEXT(inet_ntop(AF_INET6, id->route.addr.addr.ibaddr.dgid.raw, text, sizeof(text)), "::ffff:" FAR_V4);
	close_id(id);
}

CASE(resolve_fails, "link iwarp daemon")
{
	struct rdma_cm_id *id = new_id();
	OK(rdma_resolve_addr(id, NULL, address("203.0.113.1", PORT), PATIENCE_MS));
	EXPECT_EVENT(id, RDMA_CM_EVENT_ADDR_ERROR, -ENETUNREACH);
	OK(rdma_resolve_addr(id, NULL, address("192.0.2.77", PORT), 50));
	EXPECT_EVENT(id, RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT);
	resolve(id, FAR_V4, PORT);
	close_id(id);

	OK(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	FAILS(rdma_resolve_addr(id, NULL, address("203.0.113.1", PORT), PATIENCE_MS), ENETUNREACH);
	OK(rdma_destroy_id(id));
}

CASE(connect_over_ipv6, "link iwarp daemon")
{
	static const char *const ips[] = {"::1", NEAR_V6};
	for (size_t i = 0; i < COUNT(ips); i++) {
		struct rdma_cm_id *listener = listen_on(ips[i], 0);
		struct pair pair = {0};
		pair_join(&pair, listener, ips[i]);
		SAME_TEXT(ip_of(rdma_get_local_addr(pair.a.id)), ips[i]);
		SAME_TEXT(ip_of(rdma_get_peer_addr(pair.b.id)), ips[i]);
		EQ(ntohs(rdma_get_dst_port(pair.b.id)), port_of(pair.a.id));
		EXCHANGE(&pair, 1);
		pair_close(&pair);
		close_id(listener);
	}
}

static int set_flag(struct rdma_cm_id *id, int name, int value)
{
	return rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof(value));
}

CASE(option_afonly, "daemon")
{
	for (int only = 0; only < 2; only++) {
		row("AFONLY %d", only);
		struct rdma_cm_id *listener = new_id();
		struct pair pair = {0};
		OK(set_flag(listener, RDMA_OPTION_ID_AFONLY, only));
		OK(rdma_bind_addr(listener, address("::", 0)));
		OK(rdma_listen(listener, 0));
		if (only) {
			end_dial(&pair.a, LOOPBACK, port_of(listener));
			EXPECT_REJECTED(pair.a.id, REJECT_NO_LISTENER);
			end_close(&pair.a);
		}
		pair_join(&pair, listener, only ? "::1" : LOOPBACK);
		EXCHANGE(&pair, 1);
		pair_close(&pair);
		close_id(listener);
	}
}

CASE(option_reuseaddr, "daemon")
{
	struct rdma_cm_id *ids[] = {new_id(), new_id()}, *plain = new_id();
	for (size_t i = 0; i < COUNT(ids); i++) {
		OK(set_flag(ids[i], RDMA_OPTION_ID_REUSEADDR, 1));
		OK(rdma_bind_addr(ids[i], address(LOOPBACK, PORT)));
	}
	close_id(ids[0]);
	close_id(ids[1]);

	row("the port's owner has not set the option");
	struct rdma_cm_id *late = new_id();
	OK(rdma_bind_addr(plain, address(LOOPBACK, PORT + 1)));
	OK(set_flag(late, RDMA_OPTION_ID_REUSEADDR, 1));
	FAILS(rdma_bind_addr(late, address(LOOPBACK, PORT + 1)), EADDRINUSE);
	close_id(late);
	close_id(plain);
}

/* Returns the type of service of this process's socket that is connected to the port, or -1. */
static int tos_towards(int port)
{
	for (int fd = 0; fd < 256; fd++) {
		struct sockaddr_in6 peer = {0}; /* both families have the port in the same place */
		int tos = -1;
		socklen_t peer_size = sizeof(peer), tos_size = sizeof(tos);
		if (getpeername(fd, (struct sockaddr *)&peer, &peer_size) != 0 || peer.sin6_family == AF_UNIX ||
		    ntohs(peer.sin6_port) != port)
			continue;
		OK(getsockopt(fd, IPPROTO_IP, IP_TOS, &tos, &tos_size));
		return tos;
	}
	return -1;
}

CASE(option_tos_and_bad_options, "daemon")
{
	struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT), *id = new_id();
	struct pair pair = {0};
	uint8_t tos = 0x40, timeout = 14;
	OK(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof(tos)));
	OK(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof(timeout)));
	FAILS(set_flag(id, RDMA_OPTION_ID_TOS, 0x20), EINVAL); /* the wrong sizes */
	FAILS(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &tos, sizeof(tos)), EINVAL);
	EQ(set_flag(id, 99, 1), -1);
	CHECK(errno == ENOSYS || errno == EOPNOTSUPP);

	resolve(id, LOOPBACK, PORT);
	end_create(&pair.a, id);
	OK(rdma_connect(id, default_param()));
	pair_accept(&pair, listener);
	EQ(tos_towards(PORT), tos);
	pair_close(&pair);
	close_id(listener);
}

CASE(getaddrinfo, "")
{
	struct rdma_addrinfo hints = {.ai_port_space = RDMA_PS_TCP}, *info;
	OK(rdma_getaddrinfo(LOOPBACK, "7174", &hints, &info));
	EQ(info->ai_family, AF_INET);
	EQ(info->ai_qp_type, IBV_QPT_RC);
	EQ(info->ai_port_space, RDMA_PS_TCP);
	EQ(info->ai_dst_len, sizeof(struct sockaddr_in));
	SAME_BYTES(info->ai_dst_addr, address(LOOPBACK, PORT), info->ai_dst_len);
	rdma_freeaddrinfo(info);

	OK(rdma_getaddrinfo("::1", "7174", &hints, &info));
	EQ(info->ai_family, AF_INET6);
	EQ(info->ai_dst_len, sizeof(struct sockaddr_in6));
	SAME_BYTES(info->ai_dst_addr, address("::1", PORT), info->ai_dst_len);
	rdma_freeaddrinfo(info);

	hints.ai_src_addr = address("127.0.0.2", 0);
	hints.ai_src_len = sizeof(struct sockaddr_in);
	OK(rdma_getaddrinfo(LOOPBACK, "7174", &hints, &info));
	SAME_TEXT(ip_of(info->ai_src_addr), "127.0.0.2");
	SAME_TEXT(ip_of(info->ai_dst_addr), LOOPBACK);
	rdma_freeaddrinfo(info);

	hints = (struct rdma_addrinfo){.ai_flags = RAI_PASSIVE | RAI_FAMILY, .ai_family = AF_INET};
	OK(rdma_getaddrinfo(NULL, "7174", &hints, &info));
	CHECK(info->ai_flags & RAI_PASSIVE);
	EQ(info->ai_dst_len, 0);
	EQ(info->ai_src_len, sizeof(struct sockaddr_in));
	SAME_BYTES(info->ai_src_addr, address("0.0.0.0", PORT), info->ai_src_len);
	rdma_freeaddrinfo(info);

	hints = (struct rdma_addrinfo){.ai_flags = RAI_NUMERICHOST};
	EQ(rdma_getaddrinfo("localhost", "7174", &hints, &info), EAI_NONAME);
	CHECK(rdma_getaddrinfo(NULL, NULL, NULL, &info) != 0);
}

/* The Go test changes the link when this case asks. */
CASE(link_changes_and_goes, "link unplug daemon")
{
	struct rdma_cm_id *bound = listen_on(NEAR_V4, 0), *resolved = new_id(), *wildcard = listen_on("0.0.0.0", 0);
	struct pair local = {0};
	resolve(resolved, FAR_V4, PORT);
	pair_open(&local);

	dprintf(STDOUT_FILENO, "waiting for a new hardware address\n");
	EXPECT_EVENT(bound, RDMA_CM_EVENT_ADDR_CHANGE, 0);
	EXPECT_EVENT(resolved, RDMA_CM_EVENT_ADDR_CHANGE, 0);
	dprintf(STDOUT_FILENO, "waiting for the link's removal\n");
	OK(rdma_ack_cm_event(TAKE_EVENT(bound->channel, bound, RDMA_CM_EVENT_DEVICE_REMOVAL)));
	OK(rdma_ack_cm_event(TAKE_EVENT(resolved->channel, resolved, RDMA_CM_EVENT_DEVICE_REMOVAL)));
	CHECK(!readable(wildcard->channel->fd, QUIET_MS) && !readable(local.a.id->channel->fd, 0));
	EXCHANGE(&local, 1);
	pair_close(&local);
	close_id(bound);
	close_id(resolved);
	close_id(wildcard);
}

CASE(address_has_a_shared_source_port, "one-port WARPCM_TCP_PORTS=40000-40000")
{
	struct pair pairs[2] = {0};
	for (int i = 0; i < 2; i++) {
		struct rdma_cm_id *listener = listen_on(LOOPBACK, PORT + i);
		pair_join(&pairs[i], listener, LOOPBACK);
		EQ(port_of(pairs[i].a.id), 50000);
		close_id(listener);
	}
	pair_close(&pairs[0]);
	pair_close(&pairs[1]);
}
