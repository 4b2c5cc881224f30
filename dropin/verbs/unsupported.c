/* The public calls of libibverbs that always fail. */
#include "unsupported.h"

#define WHAT "datagram service (UD)"
UNSUPPORTED(void *, ibv_create_ah, NULL);
UNSUPPORTED(void *, ibv_create_ah_from_wc, NULL);
UNSUPPORTED(int, ibv_init_ah_from_wc, -1);
UNSUPPORTED(int, ibv_destroy_ah, EOPNOTSUPP);
UNSUPPORTED(int, ibv_resolve_eth_l2_from_gid, -EOPNOTSUPP);
#undef WHAT

#define WHAT "multicast"
UNSUPPORTED(int, ibv_attach_mcast, EOPNOTSUPP);
UNSUPPORTED(int, ibv_detach_mcast, EOPNOTSUPP);
#undef WHAT

#define WHAT "changing a registered region"
UNSUPPORTED(int, ibv_rereg_mr, IBV_REREG_MR_ERR_INPUT);
#undef WHAT

#define WHAT "registration by ibv_reg_mr_ex"
UNSUPPORTED(void *, ibv_reg_mr_ex, NULL);
#undef WHAT

#define WHAT "memory that belongs to a device"
UNSUPPORTED(void *, ibv_reg_dmabuf_mr, NULL);
UNSUPPORTED(int, ibv_dm_export_dmabuf_fd, -1);
UNSUPPORTED(void *, ibv_alloc_dmah, NULL);
UNSUPPORTED(int, ibv_dealloc_dmah, EOPNOTSUPP);
UNSUPPORTED(void *, ibv_alloc_buf, NULL);
UNSUPPORTED(void, ibv_free_buf, );
UNSUPPORTED(void *, ibv_reg_buf_mr, NULL);
UNSUPPORTED(int, ibv_export_buf_dmabuf_fd, -1);
#undef WHAT

#define WHAT "sharing objects between processes"
UNSUPPORTED(void *, ibv_import_device, NULL);
UNSUPPORTED(void *, ibv_import_pd, NULL);
UNSUPPORTED(void *, ibv_import_mr, NULL);
UNSUPPORTED(void *, ibv_import_dm, NULL);
UNSUPPORTED(void, ibv_unimport_pd, );
UNSUPPORTED(void, ibv_unimport_mr, );
UNSUPPORTED(void, ibv_unimport_dm, );
#undef WHAT

#define WHAT "enhanced connection establishment (ECE)"
UNSUPPORTED(int, ibv_query_ece, EOPNOTSUPP);
UNSUPPORTED(int, ibv_set_ece, EOPNOTSUPP);
#undef WHAT

#define WHAT "counting completions"
UNSUPPORTED(int, _ibv_query_comp_cntr_caps, EOPNOTSUPP);
UNSUPPORTED(void *, ibv_create_comp_cntr, NULL);
UNSUPPORTED(int, ibv_destroy_comp_cntr, EOPNOTSUPP);
UNSUPPORTED(int, ibv_qp_attach_comp_cntr, EOPNOTSUPP);
UNSUPPORTED(int, ibv_inc_comp_cntr, EOPNOTSUPP);
UNSUPPORTED(int, ibv_inc_err_comp_cntr, EOPNOTSUPP);
UNSUPPORTED(int, ibv_read_comp_cntr, EOPNOTSUPP);
UNSUPPORTED(int, ibv_read_err_comp_cntr, EOPNOTSUPP);
UNSUPPORTED(int, ibv_set_comp_cntr, EOPNOTSUPP);
UNSUPPORTED(int, ibv_set_err_comp_cntr, EOPNOTSUPP);
#undef WHAT

#define WHAT "the kernel's verbs interface"
UNSUPPORTED(void, ibv_copy_ah_attr_from_kern, );
UNSUPPORTED(void, ibv_copy_path_rec_from_kern, );
UNSUPPORTED(void, ibv_copy_path_rec_to_kern, );
UNSUPPORTED(void, ibv_copy_qp_attr_from_kern, );
#undef WHAT
