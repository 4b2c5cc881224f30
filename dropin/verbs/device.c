/* The one device, and what can be asked about it and its port. */
#include "device.h"

#include <endian.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NAME DEVICE_NAME

enum {
	/* A locally administered OUI, which no program takes for a vendor that it knows. */
	VENDOR = 0x027770,
	/* The port's nominal rate is one lane of 25 Gb/s. Programs use it only to rank devices. */
	WIDTH_1X = 1,
	SPEED_EDR = 32,
	SPEED_IN_100_MBPS = 250,
	PHYS_DISABLED = 3,
	PHYS_LINK_UP = 5,
};

/* A vendor library tells its own devices by what follows the public struct. */
static struct {
	struct ibv_device device;
	char zeros[256];
} padded = {
	.device =
		{
			.name = NAME,
			.dev_name = NAME,
			.dev_path = "/sys/class/infiniband_verbs/" NAME,
			.ibdev_path = "/sys/class/infiniband/" NAME,
		},
};
static __be64 guid;

EXPORT const char *ibv_get_sysfs_path(void)
{
	return "/sys";
}

/* Reads a file into buf as a string without its last newline, and returns its length or -1. */
EXPORT int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size)
{
	char path[PATH_MAX];
	if ((size_t)snprintf(path, sizeof(path), "%s/%s", dir, file) >= sizeof(path)) {
		errno = ENAMETOOLONG;
		return -1;
	}
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return -1;
	ssize_t length = read(fd, buf, size);
	close(fd);
	if (length < 0)
		return -1;
	if (length > 0 && buf[length - 1] == '\n')
		length--;
	if ((size_t)length == size) {
		errno = EOVERFLOW;
		return -1;
	}
	buf[length] = '\0';
	return (int)length;
}

/* The GUID is our OUI and 40 bits of an FNV-1a hash of the machine's id and name. */
static __be64 host_guid(void)
{
	struct {
		char id[64], name[HOST_NAME_MAX + 1];
	} host = {0};
	/* Either may be missing, as the id is in most containers. */
	(void)ibv_read_sysfs_file("/etc", "machine-id", host.id, sizeof(host.id));
	(void)gethostname(host.name, sizeof(host.name));

	uint64_t hash = 0xcbf29ce484222325;
	for (size_t i = 0; i < sizeof(host); i++)
		hash = (hash ^ ((const uint8_t *)&host)[i]) * 0x100000001b3;
	return htobe64((uint64_t)VENDOR << 40 | hash >> 24);
}

static void describe_device(void)
{
	bool iwarp = warpcm_settings()->iwarp;
	padded.device.node_type = iwarp ? IBV_NODE_RNIC : IBV_NODE_CA;
	padded.device.transport_type = iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
	guid = host_guid();
}

bool is_our_device(const struct ibv_device *device)
{
	return device == &padded.device;
}

static int check_device(const char *call, const struct ibv_device *device)
{
	return is_our_device(device) ? 0 : warpcm_fail(call, EINVAL, "the device is not " NAME);
}

int check_port(const char *call, const struct ibv_context *context, uint32_t port)
{
	if (check_device(call, context ? context->device : NULL))
		return EINVAL;
	return port == WARPCM_PORT ? 0 : warpcm_fail(call, EINVAL, NAME " has no port %u", port);
}

EXPORT struct ibv_device **ibv_get_device_list(int *num_devices)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, describe_device);

	struct ibv_device **list = calloc(2, sizeof(struct ibv_device *));
	if (num_devices)
		*num_devices = list ? 1 : 0;
	if (!list) {
		FAIL(ENOMEM, "out of memory");
		return NULL;
	}
	list[0] = &padded.device;
	return list;
}

EXPORT void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

EXPORT const char *ibv_get_device_name(struct ibv_device *device)
{
	return check_device(__func__, device) ? NULL : device->name;
}

EXPORT __be64 ibv_get_device_guid(struct ibv_device *device)
{
	return check_device(__func__, device) ? 0 : guid;
}

EXPORT int ibv_get_device_index(struct ibv_device *device)
{
	return check_device(__func__, device) ? -1 : 0;
}

EXPORT int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	if (check_port(__func__, context, WARPCM_PORT))
		return EINVAL;
	if (!device_attr)
		return FAIL(EINVAL, "the attributes are NULL");
	*device_attr = (struct ibv_device_attr){
		.fw_ver = "0.0.0",
		.node_guid = guid,
		.sys_image_guid = guid,
		.max_mr_size = PTRDIFF_MAX,
		.page_size_cap = ~(uint64_t)(sysconf(_SC_PAGESIZE) - 1),
		.vendor_id = VENDOR,
		.device_cap_flags = IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN,
		.max_qp = WARPCM_MAX_OBJECTS,
		.max_qp_wr = WARPCM_MAX_WR,
		.max_sge = WARPCM_MAX_SGE,
		.max_sge_rd = WARPCM_MAX_SGE,
		.max_cq = WARPCM_MAX_OBJECTS,
		.max_cqe = WARPCM_MAX_CQE,
		.max_mr = WARPCM_MAX_OBJECTS,
		.max_pd = WARPCM_MAX_OBJECTS,
		.max_qp_rd_atom = WARPCM_MAX_READS,
		.max_qp_init_rd_atom = WARPCM_MAX_READS,
		.max_res_rd_atom = WARPCM_MAX_READS * WARPCM_MAX_OBJECTS,
		.atomic_cap = IBV_ATOMIC_HCA,
		.max_srq = WARPCM_MAX_OBJECTS,
		.max_srq_wr = WARPCM_MAX_SRQ_WR,
		.max_srq_sge = WARPCM_MAX_SGE,
		.max_pkeys = 1,
		.phys_port_cnt = 1,
	};
	return 0;
}

int query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
		    struct ibv_device_attr_ex *attr, size_t size)
{
	if (!attr || size < sizeof(attr->orig_attr) || (input && input->comp_mask))
		return warpcm_fail("ibv_query_device_ex", EINVAL, "the attributes are NULL, or comp_mask is not 0");
	struct ibv_device_attr_ex full;
	memset(&full, 0, sizeof(full));
	int error = ibv_query_device(context, &full.orig_attr);
	if (error)
		return error;
	full.device_cap_flags_ex = full.orig_attr.device_cap_flags;

	memset(attr, 0, size);
	memcpy(attr, &full, size < sizeof(full) ? size : sizeof(full));
	/* This is phys_port_cnt_ex, which old headers lack. */
	const size_t offset = offsetof(struct ibv_device_attr_ex, xrc_odp_caps) + sizeof(full.xrc_odp_caps);
	const uint32_t ports = full.orig_attr.phys_port_cnt;
	if (size >= offset + sizeof(ports))
		memcpy((char *)attr + offset, &ports, sizeof(ports));
	return 0;
}

int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, size_t size)
{
	static const char call[] = "ibv_query_port";
	if (check_port(call, context, port))
		return EINVAL;
	if (!attr)
		return warpcm_fail(call, EINVAL, "the attributes are NULL");
	int gids;
	uint16_t lid;
	int error = describe_gids(call, &gids, &lid);
	if (error)
		return error;

	/* Static, so that its padding is zero: a newer caller has fields there. */
	static const struct ibv_port_attr fixed = {
		.max_mtu = IBV_MTU_4096,
		.active_mtu = IBV_MTU_4096,
		.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
		.max_msg_sz = WARPCM_MAX_MESSAGE,
		.pkey_tbl_len = 1,
		.max_vl_num = 1,
		.active_width = WIDTH_1X,
		.active_speed = SPEED_EDR,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
	};
	struct ibv_port_attr full;
	memcpy(&full, &fixed, sizeof(full));
	bool up = gids && !port_is_down();
	full.state = up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
	full.phys_state = up ? PHYS_LINK_UP : PHYS_DISABLED;
	full.lid = lid;
	full.gid_tbl_len = gids ? gids : 1;

	memset(attr, 0, size);
	memcpy(attr, &full, size < sizeof(full) ? size : sizeof(full));
	return 0;
}

/* Programs that call this symbol may have the struct as it was before port_cap_flags2. */
#undef ibv_query_port
EXPORT int ibv_query_port(struct ibv_context *context, uint8_t port_num, struct _compat_ibv_port_attr *port_attr)
{
	return query_port(context, port_num, (struct ibv_port_attr *)port_attr,
			  offsetof(struct ibv_port_attr, port_cap_flags2));
}

EXPORT int ibv_query_port_speed(struct ibv_context *context, uint32_t port_num, uint64_t *port_speed)
{
	if (check_port(__func__, context, port_num))
		return EINVAL;
	if (!port_speed)
		return FAIL(EINVAL, "the result is NULL");
	*port_speed = SPEED_IN_100_MBPS;
	return 0;
}

EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	if (check_port(__func__, context, port_num))
		return -1;
	if (index != 0 || !pkey) {
		FAIL(EINVAL, "the only P_Key has index 0, and needs a place to go");
		return -1;
	}
	*pkey = htobe16(WARPCM_PKEY);
	return 0;
}

EXPORT int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
	if (check_port(__func__, context, port_num))
		return -1;
	if (be16toh(pkey) != WARPCM_PKEY) {
		FAIL(ENOENT, "the only P_Key is %#x", WARPCM_PKEY);
		return -1;
	}
	return 0;
}

/* Returns 0: a program may not rely on the order in which a message's bytes appear. */
EXPORT int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
	(void)qp, (void)op, (void)flags;
	return 0;
}

/* No page is pinned, so a fork cannot take one from under a region, and these have nothing to do. */

EXPORT int ibv_fork_init(void)
{
	return 0;
}

/* Old headers lack this call and its enum. */
EXPORT int is_fork_initialized(void) __asm__("ibv_is_fork_initialized");
int is_fork_initialized(void)
{
	enum { FORK_UNNEEDED = 2 };
	return FORK_UNNEEDED;
}

EXPORT int ibv_dontfork_range(void *base, size_t size)
{
	(void)base, (void)size;
	return 0;
}

EXPORT int ibv_dofork_range(void *base, size_t size)
{
	(void)base, (void)size;
	return 0;
}
