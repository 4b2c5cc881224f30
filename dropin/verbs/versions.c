/* The symbols that no program of today calls by their default version: the ABI of libibverbs 1.0, and the private
 * interface of the vendor libraries. Programs such as perftest link those libraries, and would not load without it. */
#include "device.h"
#include "unsupported.h"

/* Exports target as symbol, which is "NAME@VERSION", or "NAME@@VERSION" for the default. The version script hides
 * the alias that this needs, whose name comes from tag. */
#define VERSION(target, tag, symbol)                                                      \
	extern EXPORT __typeof__(target) versioned_##tag __attribute__((alias(#target))); \
	__asm__(".symver versioned_" #tag "," symbol)

/* Version 1.0 laid its structs out differently, so its calls cannot be the current ones. */
#define OLD(type, name, result)                                                                                       \
	static type old_##name(void)                                                                                  \
	{                                                                                                             \
		warpcm_fail(#name, EOPNOTSUPP, "the ABI of libibverbs 1.0 is not supported: link the program again"); \
		return result;                                                                                        \
	}                                                                                                             \
	VERSION(old_##name, old_##name, #name "@IBVERBS_1.0")

OLD(void, ibv_ack_async_event, );
OLD(void, ibv_ack_cq_events, );
OLD(void *, ibv_alloc_pd, NULL);
OLD(int, ibv_attach_mcast, EOPNOTSUPP);
OLD(int, ibv_close_device, -1);
OLD(void *, ibv_create_ah, NULL);
OLD(void *, ibv_create_cq, NULL);
OLD(void *, ibv_create_qp, NULL);
OLD(void *, ibv_create_srq, NULL);
OLD(int, ibv_dealloc_pd, EOPNOTSUPP);
OLD(int, ibv_dereg_mr, EOPNOTSUPP);
OLD(int, ibv_destroy_ah, EOPNOTSUPP);
OLD(int, ibv_destroy_cq, EOPNOTSUPP);
OLD(int, ibv_destroy_qp, EOPNOTSUPP);
OLD(int, ibv_destroy_srq, EOPNOTSUPP);
OLD(int, ibv_detach_mcast, EOPNOTSUPP);
OLD(void, ibv_free_device_list, );
OLD(int, ibv_get_async_event, -1);
OLD(int, ibv_get_cq_event, -1);
OLD(uint64_t, ibv_get_device_guid, 0);
OLD(void *, ibv_get_device_list, NULL);
OLD(void *, ibv_get_device_name, NULL);
OLD(int, ibv_modify_qp, EOPNOTSUPP);
OLD(int, ibv_modify_srq, EOPNOTSUPP);
OLD(void *, ibv_open_device, NULL);
OLD(int, ibv_query_device, EOPNOTSUPP);
OLD(int, ibv_query_gid, -1);
OLD(int, ibv_query_pkey, -1);
OLD(int, ibv_query_port, EOPNOTSUPP);
OLD(int, ibv_query_qp, EOPNOTSUPP);
OLD(int, ibv_query_srq, EOPNOTSUPP);
OLD(void *, ibv_reg_mr, NULL);
OLD(int, ibv_resize_cq, EOPNOTSUPP);

/* The private version is named after the release of rdma-core that last changed it. Each one here has the symbols
 * of all. To add one, extend this macro, the list of verbs_register_driver below, and the version script. */
#define PRIVATE(target, name)                                     \
	VERSION(target, name##_34, #name "@@IBVERBS_PRIVATE_34"); \
	VERSION(target, name##_57, #name "@IBVERBS_PRIVATE_57");  \
	VERSION(target, name##_59, #name "@IBVERBS_PRIVATE_59");  \
	VERSION(target, name##_64, #name "@IBVERBS_PRIVATE_64");  \
	VERSION(target, name##_65, #name "@IBVERBS_PRIVATE_65")

/* A vendor library announces itself when it is loaded. It is never offered a device. */
static void ignore(void)
{
}
VERSION(ignore, register, "ibv_register_driver@IBVERBS_1.1");
VERSION(ignore, register_34, "verbs_register_driver_34@@IBVERBS_PRIVATE_34");
VERSION(ignore, register_57, "verbs_register_driver_57@@IBVERBS_PRIVATE_57");
VERSION(ignore, register_59, "verbs_register_driver_59@@IBVERBS_PRIVATE_59");
VERSION(ignore, register_64, "verbs_register_driver_64@@IBVERBS_PRIVATE_64");
VERSION(ignore, register_65, "verbs_register_driver_65@@IBVERBS_PRIVATE_65");
PRIVATE(ignore, __verbs_log);

static bool allow_disassociate_destroy;
PRIVATE(allow_disassociate_destroy, verbs_allow_disassociate_destroy);

/* An alias needs its target in the same file. */
static int gid_type(struct ibv_context *context, uint8_t port, unsigned index, int *type)
{
	return query_gid_type(context, port, index, type);
}
PRIVATE(gid_type, ibv_query_gid_type);

static const char *opcode_str(enum ibv_wr_opcode opcode)
{
	return wr_opcode_name(opcode);
}
PRIVATE(opcode_str, ibv_wr_opcode_str);

#define DRIVER(type, name, result)                                                  \
	static type driver_##name(void)                                             \
	{                                                                           \
		warpcm_fail(#name, EOPNOTSUPP, "vendor drivers are not supported"); \
		return result;                                                      \
	}                                                                           \
	PRIVATE(driver_##name, name)

DRIVER(unsigned, __ioctl_final_num_attrs, 0);
DRIVER(void *, _verbs_init_and_alloc_context, NULL);
DRIVER(int, execute_ioctl, EOPNOTSUPP);
DRIVER(void *, ibv_dmabuf_heap_alloc, NULL);
DRIVER(void *, ibv_dmabuf_heap_cc_shared_init, NULL);
DRIVER(void, ibv_dmabuf_heap_destroy, );
DRIVER(void, ibv_dmabuf_heap_free, );
DRIVER(int, ibv_read_ibdev_sysfs_file, -1);
DRIVER(void, verbs_init_cq, );
DRIVER(void *, verbs_open_device, NULL);
DRIVER(void, verbs_set_ops, );
DRIVER(void, verbs_uninit_context, );

DRIVER(int, ibv_cmd_advise_mr, EOPNOTSUPP);
DRIVER(int, ibv_cmd_alloc_dm, EOPNOTSUPP);
DRIVER(int, ibv_cmd_alloc_dmah, EOPNOTSUPP);
DRIVER(int, ibv_cmd_alloc_mw, EOPNOTSUPP);
DRIVER(int, ibv_cmd_alloc_pd, EOPNOTSUPP);
DRIVER(int, ibv_cmd_attach_mcast, EOPNOTSUPP);
DRIVER(int, ibv_cmd_close_xrcd, EOPNOTSUPP);
DRIVER(int, ibv_cmd_create_ah, EOPNOTSUPP);
DRIVER(int, ibv_cmd_create_comp_cntr, EOPNOTSUPP);
DRIVER(int, ibv_cmd_create_counters, EOPNOTSUPP);
DRIVER(int, ibv_cmd_create_cq, EOPNOTSUPP);
DRIVER(int, ibv_cmd_create_cq_ex, EOPNOTSUPP);
DRIVER(int, ibv_cmd_create_cq_ex2, EOPNOTSUPP);
DRIVER(int, ibv_cmd_create_flow, EOPNOTSUPP);
DRIVER(int, ibv_cmd_create_flow_action_esp, EOPNOTSUPP);
DRIVER(int, ibv_cmd_create_qp, EOPNOTSUPP);
DRIVER(int, ibv_cmd_create_qp_ex, EOPNOTSUPP);
DRIVER(int, ibv_cmd_create_qp_ex2, EOPNOTSUPP);
DRIVER(int, ibv_cmd_create_rwq_ind_table, EOPNOTSUPP);
DRIVER(int, ibv_cmd_create_srq, EOPNOTSUPP);
DRIVER(int, ibv_cmd_create_srq_ex, EOPNOTSUPP);
DRIVER(int, ibv_cmd_create_wq, EOPNOTSUPP);
DRIVER(int, ibv_cmd_dealloc_mw, EOPNOTSUPP);
DRIVER(int, ibv_cmd_dealloc_pd, EOPNOTSUPP);
DRIVER(int, ibv_cmd_dereg_mr, EOPNOTSUPP);
DRIVER(int, ibv_cmd_destroy_ah, EOPNOTSUPP);
DRIVER(int, ibv_cmd_destroy_comp_cntr, EOPNOTSUPP);
DRIVER(int, ibv_cmd_destroy_counters, EOPNOTSUPP);
DRIVER(int, ibv_cmd_destroy_cq, EOPNOTSUPP);
DRIVER(int, ibv_cmd_destroy_flow, EOPNOTSUPP);
DRIVER(int, ibv_cmd_destroy_flow_action, EOPNOTSUPP);
DRIVER(int, ibv_cmd_destroy_qp, EOPNOTSUPP);
DRIVER(int, ibv_cmd_destroy_rwq_ind_table, EOPNOTSUPP);
DRIVER(int, ibv_cmd_destroy_srq, EOPNOTSUPP);
DRIVER(int, ibv_cmd_destroy_wq, EOPNOTSUPP);
DRIVER(int, ibv_cmd_detach_mcast, EOPNOTSUPP);
DRIVER(int, ibv_cmd_export_dmabuf_fd, EOPNOTSUPP);
DRIVER(int, ibv_cmd_free_dm, EOPNOTSUPP);
DRIVER(int, ibv_cmd_free_dmah, EOPNOTSUPP);
DRIVER(int, ibv_cmd_get_context, EOPNOTSUPP);
DRIVER(int, ibv_cmd_inc_comp_cntr, EOPNOTSUPP);
DRIVER(int, ibv_cmd_inc_err_comp_cntr, EOPNOTSUPP);
DRIVER(int, ibv_cmd_modify_cq, EOPNOTSUPP);
DRIVER(int, ibv_cmd_modify_flow_action_esp, EOPNOTSUPP);
DRIVER(int, ibv_cmd_modify_qp, EOPNOTSUPP);
DRIVER(int, ibv_cmd_modify_qp_ex, EOPNOTSUPP);
DRIVER(int, ibv_cmd_modify_srq, EOPNOTSUPP);
DRIVER(int, ibv_cmd_modify_wq, EOPNOTSUPP);
DRIVER(int, ibv_cmd_open_qp, EOPNOTSUPP);
DRIVER(int, ibv_cmd_open_xrcd, EOPNOTSUPP);
DRIVER(int, ibv_cmd_poll_cq, -1);
DRIVER(int, ibv_cmd_post_recv, EOPNOTSUPP);
DRIVER(int, ibv_cmd_post_send, EOPNOTSUPP);
DRIVER(int, ibv_cmd_post_srq_recv, EOPNOTSUPP);
DRIVER(int, ibv_cmd_qp_attach_comp_cntr, EOPNOTSUPP);
DRIVER(int, ibv_cmd_query_comp_cntr_caps, EOPNOTSUPP);
DRIVER(int, ibv_cmd_query_context, EOPNOTSUPP);
DRIVER(int, ibv_cmd_query_device, EOPNOTSUPP);
DRIVER(int, ibv_cmd_query_device_any, EOPNOTSUPP);
DRIVER(int, ibv_cmd_query_mr, EOPNOTSUPP);
DRIVER(int, ibv_cmd_query_port, EOPNOTSUPP);
DRIVER(int, ibv_cmd_query_port_speed, EOPNOTSUPP);
DRIVER(int, ibv_cmd_query_qp, EOPNOTSUPP);
DRIVER(int, ibv_cmd_query_srq, EOPNOTSUPP);
DRIVER(int, ibv_cmd_read_comp_cntr, EOPNOTSUPP);
DRIVER(int, ibv_cmd_read_counters, EOPNOTSUPP);
DRIVER(int, ibv_cmd_read_err_comp_cntr, EOPNOTSUPP);
DRIVER(int, ibv_cmd_reg_dm_mr, EOPNOTSUPP);
DRIVER(int, ibv_cmd_reg_dmabuf_mr, EOPNOTSUPP);
DRIVER(int, ibv_cmd_reg_mr, EOPNOTSUPP);
DRIVER(int, ibv_cmd_reg_mr_ex, EOPNOTSUPP);
DRIVER(int, ibv_cmd_req_notify_cq, EOPNOTSUPP);
DRIVER(int, ibv_cmd_rereg_mr, EOPNOTSUPP);
DRIVER(int, ibv_cmd_resize_cq, EOPNOTSUPP);
DRIVER(int, ibv_cmd_set_comp_cntr, EOPNOTSUPP);
DRIVER(int, ibv_cmd_set_err_comp_cntr, EOPNOTSUPP);
