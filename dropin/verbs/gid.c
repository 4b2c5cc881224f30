/* The port's GIDs, which are the host's IP addresses at the time of each call. */
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "device.h"

/* struct ibv_gid_entry and enum ibv_gid_type, which old headers lack. */
struct gid_entry {
	union ibv_gid gid;
	uint32_t index, port, type, ifindex;
};
enum { GID_TYPE_IB = 0, GID_TYPE_ROCE_V2 = 2 };

/* A GID's index in an address vector has 8 bits. Further addresses get no GID. */
enum { MAX_GIDS = 256 };

struct gid_table {
	int count;
	struct gid_entry entries[MAX_GIDS];
};

/* The order of the table, after the main address. */
enum rank { IPV4, IPV6, LINK_LOCAL, LOOPBACK_IPV4, LOOPBACK_IPV6, RANKS };

static in_addr_t ipv4_of(const struct ifaddrs *a)
{
	return ((const struct sockaddr_in *)a->ifa_addr)->sin_addr.s_addr;
}

static const struct in6_addr *ipv6_of(const struct ifaddrs *a)
{
	return &((const struct sockaddr_in6 *)a->ifa_addr)->sin6_addr;
}

/* Returns RANKS for an address that gets no GID. */
static enum rank rank_of(const struct ifaddrs *a)
{
	/* An IPv4 address may have a label, as in eth0:1. */
	const char *only = warpcm_settings()->device;
	size_t length = strcspn(a->ifa_name, ":");
	if (*only && (strlen(only) != length || strncmp(only, a->ifa_name, length) != 0))
		return RANKS;
	if (!a->ifa_addr || !(a->ifa_flags & IFF_UP))
		return RANKS;
	if (a->ifa_addr->sa_family == AF_INET)
		return ntohl(ipv4_of(a)) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET ? LOOPBACK_IPV4 : IPV4;
	if (a->ifa_addr->sa_family != AF_INET6)
		return RANKS;
	if (IN6_IS_ADDR_LOOPBACK(ipv6_of(a)))
		return LOOPBACK_IPV6;
	return IN6_IS_ADDR_LINKLOCAL(ipv6_of(a)) ? LINK_LOCAL : IPV6;
}

/* Returns the default route's source, or INADDR_ANY. Connecting a UDP socket looks up a route and sends nothing.
 * The destination is the dummy address of RFC 7600, which has no route of its own. */
static in_addr_t default_source(void)
{
	struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(9), .sin_addr.s_addr = htonl(0xc0000008)};
	struct sockaddr_in from = {0};
	socklen_t length = sizeof(from);
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return INADDR_ANY;
	if (connect(fd, (struct sockaddr *)&to, sizeof(to)) || getsockname(fd, (struct sockaddr *)&from, &length))
		from.sin_addr.s_addr = INADDR_ANY;
	close(fd);
	return from.sin_addr.s_addr;
}

/* Returns the default route's source, else the first IPv4 address that is not loopback, else loopback, else NULL. */
static const struct ifaddrs *main_address(const struct ifaddrs *all)
{
	in_addr_t source = default_source();
	const struct ifaddrs *best = NULL;
	for (const struct ifaddrs *a = all; a; a = a->ifa_next) {
		enum rank rank = rank_of(a);
		if (rank != IPV4 && rank != LOOPBACK_IPV4)
			continue;
		if (ipv4_of(a) == source)
			return a;
		if (!best || rank < rank_of(best))
			best = a;
	}
	return best;
}

static void append(struct gid_table *table, const struct ifaddrs *a)
{
	if (table->count == MAX_GIDS)
		return;
	struct gid_entry *entry = &table->entries[table->count];
	*entry = (struct gid_entry){
		.index = table->count++,
		.port = WARPCM_PORT,
		.type = warpcm_settings()->iwarp ? GID_TYPE_IB : GID_TYPE_ROCE_V2,
		.ifindex = if_nametoindex(a->ifa_name), /* which ignores a label */
	};
	if (a->ifa_addr->sa_family == AF_INET6) {
		memcpy(entry->gid.raw, ipv6_of(a), sizeof(entry->gid.raw));
		return;
	}
	in_addr_t address = ipv4_of(a);
	entry->gid.raw[10] = entry->gid.raw[11] = 0xff;
	memcpy(&entry->gid.raw[12], &address, sizeof(address));
}

static int fill_table(struct gid_table *table)
{
	struct ifaddrs *all;
	if (getifaddrs(&all))
		return errno;
	const struct ifaddrs *first = main_address(all);
	if (first)
		append(table, first);
	for (enum rank rank = IPV4; rank < RANKS; rank++)
		for (const struct ifaddrs *a = all; a; a = a->ifa_next)
			if (a != first && rank_of(a) == rank)
				append(table, a);
	freeifaddrs(all);
	return 0;
}

static int read_table(const char *call, struct gid_table *table)
{
	int cancellation;
	table->count = 0;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	int before = errno; /* which a host without a default route would change */
	int error = fill_table(table);
	errno = before;
	pthread_setcancelstate(cancellation, NULL);
	if (error)
		warpcm_fail(call, error, "cannot list the host's addresses");
	return error;
}

/* A program that passes no GID passes only the LID. That is the low half of the IPv4 address in
 * GID 0, and stands for the host whose address differs from ours in only that half. */
enum { LID_AT = 14 };

static bool has_lid(const struct gid_table *table)
{
	return table->count > 0 && IN6_IS_ADDR_V4MAPPED(table->entries[0].gid.raw);
}

int describe_gids(const char *call, int *count, uint16_t *lid)
{
	struct gid_table table;
	int error = read_table(call, &table);
	const uint8_t *main = table.entries[0].gid.raw;

	*count = table.count;
	*lid = has_lid(&table) && !warpcm_settings()->iwarp ? main[LID_AT] << 8 | main[LID_AT + 1] : 0;
	return error;
}

int find_route(const char *call, const struct ibv_ah_attr *vector, struct warpcm_route *route)
{
	struct gid_table table;
	bool global = vector->is_global && !is_zero_gid(&vector->grh.dgid);
	int index = global ? vector->grh.sgid_index : 0;
	int error = read_table(call, &table);

	if (error)
		return error;
	if (index >= table.count)
		return warpcm_fail(call, EINVAL, "no GID %d: the port has %d", index, table.count);
	route->source = table.entries[index].gid;
	route->ifindex = table.entries[index].ifindex;
	route->destination = global ? vector->grh.dgid : route->source;
	if (!global && vector->dlid && has_lid(&table)) {
		route->destination.raw[LID_AT] = vector->dlid >> 8;
		route->destination.raw[LID_AT + 1] = vector->dlid & 0xff;
	}
	return 0;
}

EXPORT int warpcm_gid_index(const union ibv_gid *gid)
{
	struct gid_table table;

	read_table("rdma_bind_addr", &table);
	for (int i = 0; i < table.count; i++)
		if (memcmp(table.entries[i].gid.raw, gid->raw, sizeof(gid->raw)) == 0)
			return i;
	return -1;
}

/* Returns 0 or an errno. A port with no address has one empty entry, for which this zeroes *entry and gives ENODATA. */
static int find_gid(const char *call, struct ibv_context *context, uint32_t port, uint32_t index,
		    struct gid_entry *entry)
{
	struct gid_table table;
	*entry = (struct gid_entry){0};
	int error = check_port(call, context, port);
	if (!error)
		error = read_table(call, &table);
	if (error)
		return error;
	if (index >= (uint32_t)table.count)
		return warpcm_fail(call, index ? EINVAL : ENODATA, "no GID %u: the port has %d", index, table.count);
	*entry = table.entries[index];
	return 0;
}

EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
	struct gid_entry entry;
	int error = gid ? find_gid(__func__, context, port_num, index, &entry) : FAIL(EINVAL, "the result is NULL");
	if (!gid || (error && error != ENODATA))
		return -1;
	*gid = entry.gid;
	return 0;
}

int query_gid_type(struct ibv_context *context, uint8_t port, unsigned index, int *type)
{
	struct gid_entry entry;
	int error = find_gid("ibv_query_gid_type", context, port, index, &entry);
	if (error && error != ENODATA)
		return -1;
	*type = entry.type == GID_TYPE_ROCE_V2;
	return 0;
}

static int check_entries(const char *call, const void *entries, uint32_t flags, size_t entry_size)
{
	if (flags)
		return warpcm_fail(call, EINVAL, "flags must be 0");
	if (!entries || entry_size < sizeof(struct gid_entry))
		return warpcm_fail(call, EINVAL, "there is no room for an entry");
	return 0;
}

static void store(void *to, size_t size, const struct gid_entry *entry)
{
	memset(to, 0, size);
	memcpy(to, entry, sizeof(*entry));
}

EXPORT int query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, void *result, uint32_t flags,
			size_t entry_size) __asm__("_ibv_query_gid_ex");
int query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, void *result, uint32_t flags,
		 size_t entry_size)
{
	static const char call[] = "ibv_query_gid_ex";
	struct gid_entry entry;
	int error = check_entries(call, result, flags, entry_size);
	if (!error)
		error = find_gid(call, context, port, index, &entry);
	if (!error)
		store(result, entry_size, &entry);
	return error;
}

EXPORT ssize_t query_gid_table(struct ibv_context *context, void *entries, size_t room, uint32_t flags,
			       size_t entry_size) __asm__("_ibv_query_gid_table");
ssize_t query_gid_table(struct ibv_context *context, void *entries, size_t room, uint32_t flags, size_t entry_size)
{
	static const char call[] = "ibv_query_gid_table";
	struct gid_table table;
	if (check_port(call, context, WARPCM_PORT) || check_entries(call, entries, flags, entry_size))
		return -EINVAL;
	int error = read_table(call, &table);
	if (error)
		return -error;
	if (room < (size_t)table.count)
		return -warpcm_fail(call, EINVAL, "there is room for %zu of %d entries", room, table.count);
	for (int i = 0; i < table.count; i++)
		store((char *)entries + i * entry_size, entry_size, &table.entries[i]);
	return table.count;
}
