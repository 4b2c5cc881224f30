/* The life of the core: its loading at first use, forks, and the exit.
 *
 * Go's runtime starts threads when it is loaded, and a forked child has none of them. So nothing
 * is loaded until it is needed, and a child that needs a core loads one of its own. */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "verbs.h"

static const struct warpcm_core *_Atomic core;
static atomic_bool is_exiting;
static __thread bool called_exit;
static unsigned generation;

static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER; /* guards the three below; taken before warpcm_lock */
static const struct warpcm_core *opened;                    /* it becomes core once it has started */
static unsigned copies;                                     /* of the core in this address space */
static pid_t owner;                                         /* the process that opened the latest */

static char core_path[PATH_MAX];

const struct warpcm_core *loaded_core(void)
{
	return core;
}

bool exiting(void)
{
	return atomic_load_explicit(&is_exiting, memory_order_relaxed);
}

void await_exit(void)
{
	while (exiting() && !called_exit)
		pause();
}

EXPORT unsigned warpcm_generation(void)
{
	return generation;
}

/* The loader would take the core's own file for the one that it has, so this opens a copy in memory. */
static void *open_copy(const char *call)
{
	int file = open(core_path, O_RDONLY | O_CLOEXEC);
	int copy = file < 0 ? -1 : memfd_create("libwarpcm-core.so", MFD_CLOEXEC);
	ssize_t n = copy < 0 ? -1 : 1;
	void *library = NULL;

	while (n > 0)
		n = sendfile(copy, file, NULL, INT_MAX);
	if (n < 0) {
		warpcm_fail(call, errno, "cannot copy %s for a forked child: %m", core_path);
	} else {
		/* The loader goes by the name too, so each copy's has one slash more. */
		char path[PATH_MAX];
		unsigned slashes = copies < NAME_MAX ? copies : NAME_MAX;

		memset(path, '/', slashes);
		(void)snprintf(path + slashes, sizeof(path) - slashes, "proc/self/fd/%d", copy);
		library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
		if (!library)
			warpcm_fail(call, ELIBACC, "cannot load a core for a forked child: %s", dlerror());
	}
	int error = errno;
	if (file >= 0)
		close(file);
	if (copy >= 0)
		close(copy);
	errno = error;
	return library;
}

static int open_core(const char *call)
{
	int error = check_limits(call);
	if (error)
		return error;

	/* Go takes these two for itself. The core is built not to need them. */
	struct sigaction urgent;
	struct sigaction broken_pipe;
	sigaction(SIGURG, NULL, &urgent);
	sigaction(SIGPIPE, NULL, &broken_pipe);
	relay_signals();

	loading_go = true;
	void *library = copies ? open_copy(call) : dlopen(core_path, RTLD_NOW | RTLD_LOCAL);
	loading_go = false;
	if (!library)
		return copies ? errno : warpcm_fail(call, ELIBACC, "cannot load the core: %s", dlerror());
	copies++;
	owner = getpid();
	sigaction(SIGURG, &urgent, NULL);
	sigaction(SIGPIPE, &broken_pipe, NULL);
	opened = dlsym(library, "warpcm_core");
	return opened ? 0 : warpcm_fail(call, ELIBBAD, "%s is not warpcm's core", core_path);
}

static int start_core(const char *call)
{
	static struct warpcm_verbs_callbacks callbacks = {
		.log = log_line,
		.cq_event = report_cq_event,
		.qp_event = report_qp_event,
		.srq_event = report_srq_event,
		.port_event = report_port_event,
	};
	struct warpcm_settings settings = *warpcm_settings();
	sigset_t all;
	sigset_t mask;

	/* Go's threads inherit this mask, and so take no signal that is meant for the program's. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &mask);
	int error = opened ? 0 : open_core(call);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);

	if (!error)
		error = prepare_thread(call, opened);
	if (!error)
		error = opened->start(&settings, &callbacks);
	if (!error)
		core = opened;
	return error;
}

EXPORT int warpcm_load(const char *call)
{
	if (core)
		return 0;
	begin_section();
	pthread_mutex_lock(&loading);
	int error = core ? 0 : start_core(call);
	pthread_mutex_unlock(&loading);
	return warpcm_leave(error);
}

static void before_fork(void)
{
	begin_section();
	pthread_mutex_lock(&loading);
	warpcm_lock();
}

static void after_fork(void)
{
	warpcm_unlock();
	pthread_mutex_unlock(&loading);
	end_section();
}

static void after_fork_in_child(void)
{
	core = opened = NULL;
	generation++;
	renew_queues();
	close_inherited();
	after_fork();
	renew_port();
}

/* The core lies beside this library. That is looked up now, before the program can change directory. */
static void find_core(void)
{
	char resolved[PATH_MAX];
	Dl_info self;

	if (!dladdr(core_path, &self) || !realpath(self.dli_fname, resolved))
		return;
	int folder = (int)(strrchr(resolved, '/') - resolved);
	if (snprintf(core_path, sizeof(core_path), "%.*s/libwarpcm-core.so", folder, resolved) >= PATH_MAX)
		core_path[0] = '\0';
}

__attribute__((constructor)) static void begin(void)
{
	int error = errno;

	find_core();
	pthread_atfork(before_fork, after_fork, after_fork_in_child);
	errno = error;
}

/* A Send completes when the kernel has it. If the process ended with input unread, the kernel
 * would reset the connection and drop what it had not yet delivered. */
__attribute__((destructor)) static void end(void)
{
	if (!core || owner != getpid() || in_section())
		return;
	called_exit = true;
	is_exiting = true;
	if (warpcm_enter("exit"))
		warpcm_leave(core->finish());
}
