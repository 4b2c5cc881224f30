#include "process.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

pid_t fork_child(void)
{
	pid_t child = fork();
	CHECK(child >= 0);
	if (child == 0)
		OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
	return child;
}

int reap(pid_t child)
{
	int status = 0;
	AWAIT(waitpid(child, &status, WNOHANG) == child);
	return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

int gate_new(void)
{
	int gate = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
	CHECK(gate >= 0);
	return gate;
}

void gate_open(int gate)
{
	OK(eventfd_write(gate, 1));
}

void gate_wait(int gate)
{
	eventfd_t one;
	CHECK(readable(gate, PATIENCE_MS));
	OK(eventfd_read(gate, &one));
}

/* AddressSanitizer misses a cancellation, and would take the frames that it unwound for live ones. */
static void forget_frames(void *unused)
{
	(void)unused;
#ifdef __SANITIZE_ADDRESS__
	enum { DEEPEST = 64 << 10 };
	__asan_unpoison_memory_region((char *)__builtin_frame_address(0) - DEEPEST, DEEPEST);
#endif
}

static void *task_main(void *arg)
{
	struct task *task = arg;
	task->tid = gettid();
	pthread_cleanup_push(forget_frames, NULL);
	task->run(task->arg);
	pthread_cleanup_pop(0);
	task->done = true;
	return NULL;
}

void task_start(struct task *task, void (*run)(void *arg), void *arg)
{
	*task = (struct task){.run = run, .arg = arg};
	OK(pthread_create(&task->thread, NULL, task_main, task));
}

/* Reads the start of a file as a string, which is empty if the file is gone. */
static void read_text(const char *path, char *text, size_t size)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);
	text[length > 0 ? length : 0] = '\0';
	if (fd >= 0)
		close(fd);
}

static bool sleeping(int tid)
{
	char path[64], stat[256];
	(void)snprintf(path, sizeof(path), "/proc/self/task/%d/stat", tid);
	read_text(path, stat, sizeof(stat));
	return strstr(stat, ") S ") != NULL;
}

void task_blocked(struct task *task)
{
	AWAIT(task->done || sleeping(task->tid));
	sleep_ms(QUIET_MS);
	CHECK(!task->done);
}

void *task_join(struct task *task)
{
	struct timespec deadline;
	void *result = NULL;
	OK(clock_gettime(CLOCK_REALTIME, &deadline));
	deadline.tv_sec += PATIENCE_MS / 1000;
	OK(pthread_timedjoin_np(task->thread, &result, &deadline));
	return result;
}

static int count_entries(const char *path)
{
	DIR *dir = MADE(opendir(path));
	int count = 0;
	for (struct dirent *entry; (entry = readdir(dir));)
		count += entry->d_name[0] != '.';
	OK(closedir(dir));
	return count;
}

int count_threads(void)
{
	return count_entries("/proc/self/task");
}

int count_descriptors(void)
{
	return count_entries("/proc/self/fd") - 1; /* the directory itself is open */
}

int count_tcp(int state)
{
	static const char *const tables[] = {"/proc/self/net/tcp", "/proc/self/net/tcp6"};
	int count = 0;
	for (size_t i = 0; i < COUNT(tables); i++) {
		FILE *table = MADE(fopen(tables[i], "re"));
		char line[256], field[3];
		while (fgets(line, sizeof(line), table))
			count += sscanf(line, "%*s %*s %*s %2s", field) == 1 && strtol(field, NULL, 16) == state;
		OK(fclose(table));
	}
	return count;
}

void set_nonblocking(int fd)
{
	OK(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK));
}
