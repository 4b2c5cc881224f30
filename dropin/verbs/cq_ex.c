/* Extended CQs. Each step polls one entry, so none is held here, and ibv_poll_cq and events work as on any CQ. */
#include "verbs.h"

static struct cq *own(struct ibv_cq_ex *cq)
{
	return (struct cq *)cq;
}

static int next_poll(struct ibv_cq_ex *cq)
{
	struct ibv_wc *wc = &own(cq)->current;
	int n = poll_cq(&own(cq)->ibv, 1, wc);

	if (n <= 0)
		return n == 0 ? ENOENT : -n;
	cq->wr_id = wc->wr_id;
	cq->status = wc->status;
	return 0;
}

static void end_poll(struct ibv_cq_ex *cq)
{
	drop_lock(&own(cq)->poller);
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	if (attr && attr->comp_mask)
		return warpcm_fail("ibv_start_poll", EINVAL, "comp_mask is not 0");
	if (take_lock(&own(cq)->poller) != 0)
		return warpcm_fail("ibv_start_poll", EINVAL, "it was called again before ibv_end_poll");

	int error = next_poll(cq);
	if (error)
		end_poll(cq);
	return error;
}

#define READER(type, field)                            \
	static type read_##field(struct ibv_cq_ex *cq) \
	{                                              \
		return own(cq)->current.field;         \
	}                                              \
	struct swallow_semicolon

READER(enum ibv_wc_opcode, opcode);
READER(uint32_t, vendor_err);
READER(uint32_t, byte_len);
READER(__be32, imm_data);
READER(uint32_t, qp_num);
READER(uint32_t, src_qp);
READER(unsigned, wc_flags);
READER(uint32_t, slid);
READER(uint8_t, sl);
READER(uint8_t, dlid_path_bits);

/* Timestamps are among what it refuses: the core does not note when a request completes. */
static int check_attributes(const char *call, const struct ibv_cq_init_attr_ex *attr)
{
	/* Neither asks for anything: the lock costs little, and a CQ grows and so never overruns. */
	const uint32_t hints = IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;

	if (!attr)
		return warpcm_fail(call, EINVAL, "the attributes are NULL");
	if (attr->comp_mask & ~IBV_CQ_INIT_ATTR_MASK_FLAGS || (attr->comp_mask && attr->flags & ~hints))
		return warpcm_fail(call, EOPNOTSUPP, "parent domains and unknown flags are not supported");
	if (attr->wc_flags & ~(uint64_t)IBV_WC_STANDARD_FLAGS)
		return warpcm_fail(call, EOPNOTSUPP, "wc_flags beyond IBV_WC_STANDARD_FLAGS are not supported");
	return 0;
}

struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	if (check_attributes("ibv_create_cq_ex", attr) != 0)
		return NULL;
	struct cq *cq = (struct cq *)ibv_create_cq(context, (int)attr->cqe, attr->cq_context, attr->channel,
						   (int)attr->comp_vector);
	if (!cq)
		return NULL;
	cq->poller = new_lock();

	struct ibv_cq_ex *ex = &cq->ex;
	ex->start_poll = start_poll;
	ex->next_poll = next_poll;
	ex->end_poll = end_poll;
	ex->read_opcode = read_opcode;
	ex->read_vendor_err = read_vendor_err;
	ex->read_byte_len = read_byte_len;
	ex->read_imm_data = read_imm_data;
	ex->read_qp_num = read_qp_num;
	ex->read_src_qp = read_src_qp;
	ex->read_wc_flags = read_wc_flags;
	ex->read_slid = read_slid;
	ex->read_sl = read_sl;
	ex->read_dlid_path_bits = read_dlid_path_bits;
	return ex;
}
