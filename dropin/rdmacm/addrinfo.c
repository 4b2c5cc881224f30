/* rdma_getaddrinfo, over libc's getaddrinfo. It gives one result, as programs expect, and does not load the core. */
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "../verbs/shared.h"

#define CALL "rdma_getaddrinfo"

/* RAI_SA, which old headers lack. */
enum { ASK_SUBNET_ADMINISTRATOR = 0x10 };

struct address {
	struct sockaddr_storage storage;
	socklen_t length; /* 0 if there is none */
};

static int fail(int error, const char *reason)
{
	warpcm_fail(CALL, error, "%s", reason);
	return -1;
}

/* Returns 0, -1 with errno, or an EAI_ code, as do the functions below. */
static int set_address(struct address *to, const struct sockaddr *from, socklen_t length)
{
	if (!from || !length)
		return 0;
	if (length < sizeof(struct sockaddr_in) || length > sizeof(to->storage) ||
	    (from->sa_family == AF_INET6 && length < sizeof(struct sockaddr_in6)))
		return fail(EINVAL, "an address in the hints has the wrong length");
	memcpy(&to->storage, from, length);
	to->length = length;
	return 0;
}

static in_port_t *port_of(struct address *address)
{
	if (address->storage.ss_family == AF_INET6)
		return &((struct sockaddr_in6 *)&address->storage)->sin6_port;
	return &((struct sockaddr_in *)&address->storage)->sin_port;
}

/* Replaces *address with node and service. With no node, an address from the hints stays, and gets the port. */
static int look_up(const char *node, const char *service, const struct rdma_addrinfo *info, struct address *address)
{
	struct addrinfo *list;
	struct addrinfo hints = {
		.ai_flags = (info->ai_flags & RAI_PASSIVE ? AI_PASSIVE : 0) |
			    (info->ai_flags & RAI_NUMERICHOST ? AI_NUMERICHOST : 0),
		.ai_family = info->ai_family == AF_IB ? AF_UNSPEC : info->ai_family,
		.ai_socktype = info->ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM,
	};
	if (info->ai_port_space != RDMA_PS_IB)
		hints.ai_protocol = info->ai_port_space == RDMA_PS_TCP ? IPPROTO_TCP : IPPROTO_UDP;

	int result = getaddrinfo(node, service, &hints, &list);
	if (result) {
		/* Many programs print errno whatever the result. */
		warpcm_fail(CALL, result == EAI_SYSTEM ? errno : EINVAL, "node %s, service %s: %s",
			    node ? node : "none", service ? service : "none", gai_strerror(result));
		return result;
	}
	struct address found = {0};
	result = set_address(&found, list->ai_addr, list->ai_addrlen);
	freeaddrinfo(list);
	if (!node && address->length)
		*port_of(address) = *port_of(&found);
	else
		*address = found;
	return result;
}

/* Each address is a block of its own, because programs take them over and free them. */
static bool copy_out(const struct address *address, struct sockaddr **copy, socklen_t *length)
{
	if (!address->length)
		return true;
	*copy = malloc(address->length);
	if (!*copy)
		return false;
	memcpy(*copy, &address->storage, address->length);
	*length = address->length;
	return true;
}

/* Returns the hints without their addresses, and with defaults for the QP type and the port space. */
static struct rdma_addrinfo with_defaults(const struct rdma_addrinfo *hints)
{
	struct rdma_addrinfo info = {
		.ai_flags = hints->ai_flags,
		.ai_family = hints->ai_family,
		.ai_qp_type = hints->ai_qp_type,
		.ai_port_space = hints->ai_port_space,
	};
	if (!info.ai_port_space)
		info.ai_port_space = info.ai_qp_type == IBV_QPT_UD ? RDMA_PS_UDP : RDMA_PS_TCP;
	if (!info.ai_qp_type) {
		bool datagrams = info.ai_port_space == RDMA_PS_UDP || info.ai_port_space == RDMA_PS_IPOIB;
		info.ai_qp_type = datagrams ? IBV_QPT_UD : IBV_QPT_RC;
	}
	return info;
}

EXPORT int rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints,
			    struct rdma_addrinfo **res)
{
	static const struct rdma_addrinfo no_hints;
	if (!res || (!node && !service && !hints))
		return fail(EINVAL, "it needs a node, a service or hints, and a place for the result");
	if (!hints)
		hints = &no_hints;
	if (hints->ai_flags & ASK_SUBNET_ADMINISTRATOR)
		return fail(EOPNOTSUPP, "there is no subnet administrator to ask");
	if (hints->ai_flags & RAI_FAMILY && hints->ai_family == AF_IB) {
		fail(EAFNOSUPPORT, "AF_IB addresses are not supported");
		return EAI_FAMILY;
	}

	struct rdma_addrinfo info = with_defaults(hints);
	struct address src = {0}, dst = {0};
	struct address *named = info.ai_flags & RAI_PASSIVE ? &src : &dst;
	if (set_address(&src, hints->ai_src_addr, hints->ai_src_len) ||
	    set_address(&dst, hints->ai_dst_addr, hints->ai_dst_len))
		return -1;
	if (node || service) {
		int result = look_up(node, service, &info, named);
		if (result)
			return result;
	}
	if (named->length)
		info.ai_family = named->storage.ss_family;
	else if (src.length)
		info.ai_family = src.storage.ss_family;

	struct rdma_addrinfo *copy = malloc(sizeof(*copy));
	if (!copy)
		return fail(ENOMEM, "out of memory");
	*copy = info;
	if (!copy_out(&src, &copy->ai_src_addr, &copy->ai_src_len) ||
	    !copy_out(&dst, &copy->ai_dst_addr, &copy->ai_dst_len)) {
		rdma_freeaddrinfo(copy);
		return fail(ENOMEM, "out of memory");
	}
	*res = copy;
	return 0;
}

EXPORT void rdma_freeaddrinfo(struct rdma_addrinfo *res)
{
	while (res) {
		struct rdma_addrinfo *next = res->ai_next;
		free(res->ai_src_addr);
		free(res->ai_dst_addr);
		free(res->ai_src_canonname);
		free(res->ai_dst_canonname);
		free(res->ai_route);
		free(res->ai_connect);
		free(res);
		res = next;
	}
}
