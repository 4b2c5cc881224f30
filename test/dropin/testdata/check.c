/* The checks, and the main function that lists the cases or runs one. */
#include "check.h"

#include <poll.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

enum { MAX_CASES = 256 };

static struct test_case {
	const char *name, *tags, *file;
	void (*run)(void);
} cases[MAX_CASES], *running;
bool by_number;
static size_t case_count;
static pid_t first_process;
static char row_name[128];
static _Thread_local const char *last_file = "";
static _Thread_local int last_line, last_case_line;

void add_case(const char *name, const char *tags, const char *file, void (*run)(void))
{
	if (case_count == MAX_CASES)
		abort();
	cases[case_count++] = (struct test_case){name, tags, file, run};
}

void mark(const char *file, int line)
{
	last_file = file;
	last_line = line;
	if (strcmp(file, running->file) == 0)
		last_case_line = line;
}

void row(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	(void)vsnprintf(row_name, sizeof(row_name), format, args);
	va_end(args);
}

void fail(const char *format, ...)
{
	char text[512];
	va_list args;
	va_start(args, format);
	(void)vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	dprintf(STDOUT_FILENO, "FAIL %s:%d: %s\n", last_file, last_line, text);
	if (strcmp(last_file, running->file) != 0 && last_case_line)
		dprintf(STDOUT_FILENO, "\tat or after %s:%d\n", running->file, last_case_line);
	if (row_name[0])
		dprintf(STDOUT_FILENO, "\tfor: %s\n", row_name);
	if (getpid() != first_process)
		dprintf(STDOUT_FILENO, "\tin a child process\n");
	_exit(1);
}

void check_equal(const char *what, long long got, const char *wanted, long long want)
{
	if (got != want)
		fail("%s is %lld (%#llx), want %s = %lld", what, got, got, wanted, want);
}

void check_bytes(const char *what, const void *got, const void *want, size_t size)
{
	const uint8_t *a = got, *b = want;
	if (!got)
		fail("%s is NULL", what);
	for (size_t i = 0; i < size; i++)
		if (a[i] != b[i])
			fail("byte %zu of %zu at %s is %#x, want %#x", i, size, what, a[i], b[i]);
}

void check_text(const char *what, const char *got, const char *want)
{
	if (!got || strcmp(got, want) != 0)
		fail("%s is \"%s\", want \"%s\"", what, got ? got : "(NULL)", want);
}

void check_ok(const char *call, int result)
{
	if (result != 0)
		fail("%s gave %d: %s", call, result, strerror(result > 0 ? result : errno));
}

void *check_made(const char *call, void *result)
{
	if (!result)
		fail("%s gave NULL: %s", call, strerror(errno));
	return result;
}

void check_failed(const char *call, bool failed, int error)
{
	int got = errno;
	if (!failed)
		fail("%s did not give -1 or NULL, want \"%s\"", call, strerror(error));
	if (got != error)
		fail("%s failed with \"%s\", want \"%s\"", call, strerror(got), strerror(error));
}

/* Never 0, so that every byte differs from untouched memory. */
static uint8_t pattern(size_t offset, unsigned seed)
{
	return 1 + (((uint32_t)offset + seed * 7919U) * 2654435761U >> 16) % 255;
}

void fill(void *memory, size_t size, unsigned seed)
{
	for (size_t i = 0; i < size; i++)
		((uint8_t *)memory)[i] = pattern(i, seed);
}

void check_filled(const char *what, const void *memory, size_t size, unsigned seed)
{
	const uint8_t *bytes = memory;
	if (!memory)
		fail("%s is NULL", what);
	for (size_t i = 0; i < size; i++)
		if (bytes[i] != pattern(i, seed))
			fail("byte %zu of %zu at %s is %#x, want %#x (seed %u)", i, size, what, bytes[i],
			     pattern(i, seed), seed);
}

void check_zeros(const char *what, const void *memory, size_t size)
{
	const uint8_t *bytes = memory;
	for (size_t i = 0; i < size; i++)
		if (bytes[i])
			fail("byte %zu of %zu at %s is %#x, want 0", i, size, what, bytes[i]);
}

int64_t now_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

bool readable(int fd, int ms)
{
	struct pollfd watch = {.fd = fd, .events = POLLIN};
	int64_t deadline = now_ms() + ms;
	for (int64_t left = ms; left >= 0; left = deadline - now_ms()) {
		int ready = poll(&watch, 1, (int)left);
		if (ready >= 0)
			return ready > 0;
		if (errno != EINTR)
			fail("poll: %s", strerror(errno));
	}
	return poll(&watch, 1, 0) > 0;
}

void sleep_ms(int ms)
{
	readable(-1, ms);
}

void keep_waiting(const char *condition, int64_t deadline)
{
	int64_t left = deadline - now_ms();
	if (left < 0)
		fail("%s is still false after %d ms", condition, PATIENCE_MS);
	if (left < PATIENCE_MS - 5) /* a long wait leaves the processor to others */
		sleep_ms(1);
	else
		sched_yield();
}

/* LeakSanitizer asks this at exit. A forked child holds its parent's objects, which it must not destroy. */
int __lsan_is_turned_off(void)
{
	return getpid() != first_process;
}

int main(int argc, char **argv)
{
	first_process = getpid();
	if (argc == 2 && strcmp(argv[1], "--list") == 0) {
		for (size_t i = 0; i < case_count; i++)
			printf("%s %s\n", cases[i].name, cases[i].tags);
		return 0;
	}
	by_number = argc == 3 && strcmp(argv[2], "--by-number") == 0;
	for (size_t i = 0; argc == 2 + by_number && i < case_count; i++) {
		if (strcmp(argv[1], cases[i].name) == 0) {
			running = &cases[i];
			running->run();
			dprintf(STDOUT_FILENO, "ok %s\n", running->name);
			return 0;
		}
	}
	dprintf(STDERR_FILENO, "usage: %s --list | CASE [--by-number]\n", argv[0]);
	return 2;
}
