/* Ends whose QPs and CQs are extended ones, for the cases. */
#ifndef EXTENDED_H
#define EXTENDED_H

#include "work.h"

enum {
	ALL_SEND_OPS = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE |
		       IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |
		       IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
};

/* Like end_prepare, but the CQs are extended ones, and the attributes ask for ALL_SEND_OPS. */
struct ibv_qp_init_attr_ex extended_prepare(struct end *end, struct ibv_context *context);
/* Like pair_open, with an extended end as a, whose QP it returns. Its wr_flags are IBV_SEND_SIGNALED. */
struct ibv_qp_ex *extended_open(struct pair *pair);

#endif
