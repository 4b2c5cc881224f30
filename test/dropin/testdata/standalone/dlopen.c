/* A program that is not linked with the libraries, and loads them as libfabric and NCCL do. */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <signal.h>

#include "../process.h"

/* Finds a function at its exact version. */
#define FIND(library, name, version) ((__typeof__(&(name)))MADE(dlvsym(library, #name, version)))

static void load_use_and_unload(int flags)
{
	void *cm = MADE(dlopen("librdmacm.so.1", flags)), *verbs = MADE(dlopen("libibverbs.so.1", flags));
	struct sockaddr_in loopback = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	struct rdma_cm_id *id;
	OK(FIND(cm, rdma_create_id, "RDMACM_1.0")(NULL, &id, NULL, RDMA_PS_TCP));
	OK(FIND(cm, rdma_resolve_addr, "RDMACM_1.0")(id, NULL, (struct sockaddr *)&loopback, PATIENCE_MS));
	SAME_TEXT(FIND(verbs, ibv_get_device_name, "IBVERBS_1.1")(id->verbs->device), "warp0");
	struct ibv_pd *pd = MADE(FIND(verbs, ibv_alloc_pd, "IBVERBS_1.1")(id->verbs));
	OK(FIND(verbs, ibv_dealloc_pd, "IBVERBS_1.1")(pd));
	OK(FIND(cm, rdma_destroy_id, "RDMACM_1.0")(id));
	OK(dlclose(verbs));
	OK(dlclose(cm));
}

static void load_on_a_thread(void *unused)
{
	(void)unused;
	load_use_and_unload(RTLD_LAZY | RTLD_GLOBAL);
}

static atomic_int handled;

static void count(int signal)
{
	(void)signal;
	handled++;
}

CASE(dlopen_and_dlclose, "")
{
	CHECK(dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD) == NULL);
	CHECK(signal(SIGUSR1, count) == SIG_DFL);
	OK(dlclose(MADE(dlopen("librdmacm.so.1", RTLD_NOW))));
	EQ(count_threads(), 1);
	load_use_and_unload(RTLD_NOW);
	load_use_and_unload(RTLD_NOW);

	/* The system has libraries under these names too. */
	CHECK(MADE(dlopen("libibverbs.so", RTLD_NOW)) == dlopen("libibverbs.so.1", RTLD_NOW));
	CHECK(MADE(dlopen("librdmacm.so", RTLD_NOW)) == dlopen("librdmacm.so.1", RTLD_NOW));

	/* A thread's end, a signal and a fork must not run code that dlclose has removed. */
	struct task task;
	task_start(&task, load_on_a_thread, NULL);
	task_join(&task);
	OK(raise(SIGUSR1));
	EQ(handled, 1);
	pid_t child = fork_child();
	if (child == 0) {
		load_use_and_unload(RTLD_NOW);
		exit(0);
	}
	EQ(reap(child), 0);
}
