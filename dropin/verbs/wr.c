/* The ibv_wr_* calls. They build a chain of plain send requests, which ibv_wr_complete posts as a whole. */
#include <stdlib.h>
#include <string.h>

#include "verbs.h"

/* A request is followed by its gather list, or by one SGE and the inline data that it names. */
struct request {
	struct ibv_send_wr wr;
	struct ibv_sge list[];
};

struct batch {
	struct held_lock lock;
	struct ibv_qp_cap cap;
	size_t stride;  /* from one request to the next */
	char *requests; /* it grows as needed, to at most cap.max_send_wr of them */
	size_t room, count;
	bool wants_data; /* the last request has had no setter */
	int error;       /* the first since ibv_wr_start */
};

static struct batch *batch_of(struct ibv_qp_ex *qp)
{
	return ((struct qp *)qp)->batch;
}

static struct request *request_at(const struct batch *batch, size_t index)
{
	return (struct request *)(batch->requests + index * batch->stride);
}

/* Makes ibv_wr_complete fail. */
#define SPOIL(batch, ...) ((batch)->error = (batch)->error ? (batch)->error : warpcm_fail("ibv_wr_*", __VA_ARGS__))

static bool grow(struct batch *batch)
{
	size_t room = 2 * batch->room + 1;

	if (room > batch->cap.max_send_wr)
		room = batch->cap.max_send_wr;
	char *requests = reallocarray(batch->requests, room, batch->stride);
	if (!requests)
		return false;
	batch->requests = requests;
	batch->room = room;
	return true;
}

/* Adds a request that has only its operation and operands filled in. */
static void add(struct ibv_qp_ex *qp, struct ibv_send_wr wr)
{
	struct batch *batch = batch_of(qp);

	if (batch->count == batch->cap.max_send_wr)
		SPOIL(batch, ENOMEM, "the batch is longer than the QP's max_send_wr, %u", batch->cap.max_send_wr);
	else if (batch->count == batch->room && !grow(batch))
		SPOIL(batch, ENOMEM, "out of memory");
	if (batch->error)
		return;
	wr.wr_id = qp->wr_id;
	wr.send_flags = qp->wr_flags & ~IBV_SEND_INLINE; /* the setter decides that */
	request_at(batch, batch->count++)->wr = wr;
	batch->wants_data = true;
}

static void wr_send(struct ibv_qp_ex *qp)
{
	add(qp, (struct ibv_send_wr){.opcode = IBV_WR_SEND});
}

static void wr_send_imm(struct ibv_qp_ex *qp, __be32 imm_data)
{
	add(qp, (struct ibv_send_wr){.opcode = IBV_WR_SEND_WITH_IMM, .imm_data = imm_data});
}

static void wr_send_inv(struct ibv_qp_ex *qp, uint32_t rkey)
{
	add(qp, (struct ibv_send_wr){.opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = rkey});
}

static void wr_rdma_read(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr)
{
	add(qp, (struct ibv_send_wr){.opcode = IBV_WR_RDMA_READ, .wr.rdma = {addr, rkey}});
}

static void wr_rdma_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr)
{
	add(qp, (struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE, .wr.rdma = {addr, rkey}});
}

static void wr_rdma_write_imm(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr, __be32 imm_data)
{
	add(qp,
	    (struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .imm_data = imm_data, .wr.rdma = {addr, rkey}});
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr, uint64_t compare, uint64_t swap)
{
	add(qp, (struct ibv_send_wr){.opcode = IBV_WR_ATOMIC_CMP_AND_SWP, .wr.atomic = {addr, compare, swap, rkey}});
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr, uint64_t addend)
{
	add(qp, (struct ibv_send_wr){.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .wr.atomic = {addr, addend, 0, rkey}});
}

/* Returns the request that a setter is for, or NULL if the batch has failed. */
static struct request *take_last(struct batch *batch, const void *list, size_t count)
{
	if (!batch->wants_data)
		SPOIL(batch, EINVAL, "a request takes one data setter, which follows its builder");
	if (count > 0 && !list)
		SPOIL(batch, EINVAL, "the list is NULL");
	batch->wants_data = false;
	return batch->error ? NULL : request_at(batch, batch->count - 1);
}

static void wr_set_sge_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *list)
{
	struct batch *batch = batch_of(qp);

	if (count > batch->cap.max_send_sge)
		SPOIL(batch, EINVAL, "%zu SGEs; the QP's max_send_sge is %u", count, batch->cap.max_send_sge);
	struct request *request = take_last(batch, list, count);
	if (!request || !list)
		return;
	memcpy(request->list, list, count * sizeof(*list));
	request->wr.num_sge = (int)count;
}

static void wr_set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t addr, uint32_t length)
{
	wr_set_sge_list(qp, 1, &(struct ibv_sge){addr, length, lkey});
}

static void wr_set_inline_data_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_data_buf *list)
{
	struct batch *batch = batch_of(qp);
	struct request *request = take_last(batch, list, count);
	uint32_t total = 0;

	if (!request || !list)
		return;
	enum ibv_wr_opcode opcode = request->wr.opcode;
	if (opcode == IBV_WR_RDMA_READ || opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		SPOIL(batch, EINVAL, "only a Send or a Write takes inline data");
	for (size_t i = 0; i < count && !batch->error; i++) {
		if (list[i].length > batch->cap.max_inline_data - total)
			SPOIL(batch, EINVAL, "the data passes the QP's max_inline_data, %u",
			      batch->cap.max_inline_data);
		else if (list[i].addr)
			memcpy((char *)&request->list[1] + total, list[i].addr, list[i].length);
		else if (list[i].length > 0)
			SPOIL(batch, EINVAL, "the inline data's address is NULL");
		total += list[i].length;
	}
	request->list[0] = (struct ibv_sge){.length = total};
	request->wr.num_sge = 1;
	request->wr.send_flags |= IBV_SEND_INLINE;
}

static void wr_set_inline_data(struct ibv_qp_ex *qp, void *addr, size_t length)
{
	wr_set_inline_data_list(qp, 1, &(struct ibv_data_buf){addr, length});
}

/* Stands for every other builder and setter. Each returns nothing, and has the QP as its first argument. */
static void wr_unsupported(struct ibv_qp_ex *qp)
{
	SPOIL(batch_of(qp), EOPNOTSUPP, "only Send, Write, Read and atomics on an RC QP are supported");
}

static void wr_start(struct ibv_qp_ex *qp)
{
	struct batch *batch = batch_of(qp);

	if (take_lock(&batch->lock) != 0)
		SPOIL(batch, EINVAL, "ibv_wr_start was called again before ibv_wr_complete or ibv_wr_abort");
}

static void wr_abort(struct ibv_qp_ex *qp)
{
	struct batch *batch = batch_of(qp);

	batch->count = 0;
	batch->wants_data = false;
	batch->error = 0;
	drop_lock(&batch->lock);
}

/* Sets the pointers of a batch that will not move again, and returns its first request. */
static struct ibv_send_wr *link_requests(const struct batch *batch)
{
	struct ibv_send_wr *next = NULL;

	for (size_t i = batch->count; i-- > 0;) {
		struct request *request = request_at(batch, i);

		if (request->wr.send_flags & IBV_SEND_INLINE)
			request->list[0].addr = (uintptr_t)&request->list[1];
		request->wr.sg_list = request->list;
		request->wr.next = next;
		next = &request->wr;
	}
	return next;
}

static int wr_complete(struct ibv_qp_ex *qp)
{
	struct batch *batch = batch_of(qp);
	int error = batch->error;

	if (!error && batch->count > 0) {
		struct ibv_send_wr *first = link_requests(batch);

		error = CORE(post_send, &qp->qp_base, first, &first, true);
	}
	wr_abort(qp);
	if (error)
		errno = error;
	return error;
}

int check_send_ops(const char *call, uint64_t ops)
{
	ops &= ~(uint64_t)(IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_SEND_WITH_INV |
			   IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |
			   IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD);
	if (ops)
		return warpcm_fail(call, EOPNOTSUPP, "the send_ops_flags %#llx are not supported", (long long)ops);
	return 0;
}

int add_batch(const char *call, struct qp *qp, const struct ibv_qp_cap *cap)
{
	const size_t sge = sizeof(struct ibv_sge);
	size_t sges = 1 + (cap->max_inline_data + sge - 1) / sge;

	if (sges < cap->max_send_sge)
		sges = cap->max_send_sge;
	qp->batch = warpcm_allocate(call, sizeof(*qp->batch));
	if (!qp->batch)
		return ENOMEM;
	*qp->batch = (struct batch){.lock = new_lock(), .cap = *cap, .stride = sizeof(struct request) + sges * sge};

	for (size_t i = 0; i < WR_CALLS; i++)
		qp->table.calls[i] = wr_unsupported;
	struct ibv_qp_ex *ex = &qp->ex;
	ex->wr_start = wr_start;
	ex->wr_complete = wr_complete;
	ex->wr_abort = wr_abort;
	ex->wr_send = wr_send;
	ex->wr_send_imm = wr_send_imm;
	ex->wr_send_inv = wr_send_inv;
	ex->wr_rdma_read = wr_rdma_read;
	ex->wr_rdma_write = wr_rdma_write;
	ex->wr_rdma_write_imm = wr_rdma_write_imm;
	ex->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
	ex->wr_atomic_fetch_add = wr_atomic_fetch_add;
	ex->wr_set_sge = wr_set_sge;
	ex->wr_set_sge_list = wr_set_sge_list;
	ex->wr_set_inline_data = wr_set_inline_data;
	ex->wr_set_inline_data_list = wr_set_inline_data_list;
	return 0;
}

void free_batch(struct batch *batch)
{
	if (batch)
		free(batch->requests);
	free(batch);
}

EXPORT struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	if (qp && ((struct qp *)qp)->batch)
		return &((struct qp *)qp)->ex;
	FAIL(EOPNOTSUPP, "the QP was not made with IBV_QP_INIT_ATTR_SEND_OPS_FLAGS");
	return NULL;
}
