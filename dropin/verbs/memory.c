/* Protection domains and memory regions. */
#include <stdlib.h>

#include "verbs.h"

/* The header hides these functions behind macros. */
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	if (!context) {
		FAIL(EINVAL, "the context is NULL");
		return NULL;
	}
	struct ibv_pd *pd = warpcm_load(__func__) == 0 ? NEW(struct ibv_pd) : NULL;
	if (!pd)
		return NULL;
	pd->context = context;
	if (CORE(alloc_pd, pd) != 0) {
		free(pd);
		return NULL;
	}
	return pd;
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	int error = CORE(dealloc_pd, pd);

	if (!error)
		free(pd);
	return error;
}

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned int access)
{
	struct ibv_mr *mr = NEW(struct ibv_mr);

	if (!mr)
		return NULL;
	*mr = (struct ibv_mr){.pd = pd, .addr = addr, .length = length};
	if (CORE(reg_mr, mr, iova, access) != 0) {
		free(mr);
		return NULL;
	}
	return mr;
}

EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
	int error = CORE(dereg_mr, mr);

	if (!error)
		free(mr);
	return error;
}
