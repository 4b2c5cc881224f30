/* Child processes, threads and descriptors, for the cases. */
#ifndef PROCESS_H
#define PROCESS_H

#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "check.h"

/* Like fork, but the child dies with its parent. */
pid_t fork_child(void);
/* Waits for a child, and returns its exit status, or minus the signal that killed it. */
int reap(pid_t child);

/* A gate lets one process wait for another. Each opening lets one wait through. */
int gate_new(void);
void gate_open(int gate);
void gate_wait(int gate);

/* A task is a call that runs on a thread of its own. */
struct task {
	pthread_t thread;
	void (*run)(void *arg);
	void *arg;
	atomic_int tid;
	atomic_bool done;
};
void task_start(struct task *task, void (*run)(void *arg), void *arg);
/* Waits until the task sleeps in the kernel, and checks that it does not finish. */
void task_blocked(struct task *task);
/* Returns PTHREAD_CANCELED or NULL. */
void *task_join(struct task *task);

int count_threads(void);
int count_descriptors(void);
/* Counts the host's TCP sockets in a state, such as TCP_LISTEN. */
int count_tcp(int state);
void set_nonblocking(int fd);

#endif
