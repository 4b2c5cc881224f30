/* Named cases and their checks. A check that fails prints what differed, and ends the process. */
#ifndef CHECK_H
#define CHECK_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Defines a case. Its tags are words that tell the Go test how to run it: see suite_linux_test.go. */
#define CASE(name, tags)                                          \
	static void case_##name(void);                            \
	__attribute__((constructor)) static void add_##name(void) \
	{                                                         \
		add_case(#name, tags, __FILE__, case_##name);     \
	}                                                         \
	static void case_##name(void)
void add_case(const char *name, const char *tags, const char *file, void (*run)(void));

/* Set by --by-number: pair_open then connects by QP number, without rdma_cm. */
extern bool by_number;

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Notes the line, so that a failure inside a helper can say how far the case got. */
#define HERE mark(__FILE__, __LINE__)
void mark(const char *file, int line);
/* Names the table row that later failures belong to. */
void row(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define CHECK(condition) (HERE, (condition) ? (void)0 : fail("%s is false", #condition))
#define EQ(got, want) (HERE, check_equal(#got, (long long)(got), #want, (long long)(want)))
#define SAME_BYTES(got, want, size) (HERE, check_bytes(#got, got, want, size))
#define SAME_TEXT(got, want) (HERE, check_text(#got, got, want))
/* The call returns 0. */
#define OK(call) (HERE, check_ok(#call, call))
/* The call returns a pointer, which is also the macro's value. */
#define MADE(call) ((__typeof__(call))(HERE, check_made(#call, call)))
/* The call returns -1, or NULL, and sets errno. */
#define FAILS(call, error) (HERE, errno = 0, check_failed(#call, (call) == -1, error))
#define NOT_MADE(call, error) (HERE, errno = 0, check_failed(#call, (call) == NULL, error))

void check_equal(const char *what, long long got, const char *wanted, long long want);
void check_bytes(const char *what, const void *got, const void *want, size_t size);
void check_text(const char *what, const char *got, const char *want);
void check_ok(const char *call, int result);
void *check_made(const char *call, void *result) __attribute__((returns_nonnull));
void check_failed(const char *call, bool failed, int error);

/* Fills memory with bytes that depend on the seed and the offset, and checks that it holds them. */
void fill(void *memory, size_t size, unsigned seed);
#define FILLED(memory, size, seed) (HERE, check_filled(#memory, memory, size, seed))
#define ZEROS(memory, size) (HERE, check_zeros(#memory, memory, size))
void check_filled(const char *what, const void *memory, size_t size, unsigned seed);
void check_zeros(const char *what, const void *memory, size_t size);

enum {
	PATIENCE_MS = 30000, /* bounds each wait: only a fault exhausts it */
	QUIET_MS = 30,       /* how long a case watches for what must not happen */
};
int64_t now_ms(void);
void sleep_ms(int ms);
/* Reports whether fd becomes readable within ms. Signals do not end the wait. */
bool readable(int fd, int ms);
/* Evaluates condition again and again, until it holds. */
#define AWAIT(condition)                                                        \
	for (int64_t deadline_ = (HERE, now_ms() + PATIENCE_MS); !(condition);) \
	keep_waiting(#condition, deadline_)
void keep_waiting(const char *condition, int64_t deadline);

#endif
