/* The environment's settings, and the log that WARPCM_LOG turns on. */
#include <ctype.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "verbs.h"

enum { MAX_LINE = 1024 };

static struct warpcm_settings settings;

/* Returns a copy, since the program may change its environment. */
static const char *text(const char *name)
{
	const char *value = secure_getenv(name);
	const char *copy = value ? strdup(value) : NULL;

	return copy ? copy : "";
}

/* The words for "no" are those of input.Bool in Go. Any other turns the setting on. */
static bool flag(const char *name)
{
	static const char *const no[] = {"0", "f", "false", "n", "no", "off", "disable", "disabled"};
	const char *value = secure_getenv(name);
	char word[16];

	if (!value || sscanf(value, "%15s", word) != 1)
		return false;
	for (size_t i = 0; i < sizeof(no) / sizeof(*no); i++)
		if (strcasecmp(word, no[i]) == 0)
			return false;
	return true;
}

/* Reads LOW-HIGH. */
static void read_ports(const char *range)
{
	char *end = NULL;
	long low = strtol(range, &end, 10);
	long high = *end == '-' ? strtol(end + 1, &end, 10) : -1;
	bool valid = !*end && 0 < low && low <= high && high <= UINT16_MAX;

	settings.low_port = valid ? (int)low : -1;
	settings.high_port = valid ? (int)high : -1;
}

static void read_settings(void)
{
	settings = (struct warpcm_settings){
		.socket = text("WARPCM_SOCKET"),
		.device = text("WARPCM_DEV"),
		.fail = text("WARPCM_FAIL"),
		.embedded = flag("WARPCM_EMBEDDED"),
		.iwarp = flag("WARPCM_IWARP"),
		.log = flag("WARPCM_LOG"),
		.confirm_sends = flag("WARPCM_CONFIRM_SENDS"),
	};
	const char *ports = secure_getenv("WARPCM_TCP_PORTS");
	if (ports && *ports)
		read_ports(ports);
}

EXPORT const struct warpcm_settings *warpcm_settings(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_settings);
	return &settings;
}

/* One write keeps the line whole, and takes none of stdio's locks. */
void log_line(const char *line)
{
	char out[MAX_LINE] = "warpcm: ";
	size_t n = strlen(out);

	for (; *line && n < sizeof(out) - 1; line++)
		out[n++] = (char)(iscntrl((unsigned char)*line) ? ' ' : *line);
	out[n++] = '\n';
	begin_section();
	(void)!write(STDERR_FILENO, out, n);
	end_section();
}

EXPORT int warpcm_fail(const char *call, int error, const char *format, ...)
{
	if (warpcm_settings()->log) {
		char line[MAX_LINE];
		int n = snprintf(line, sizeof(line), "%.64s: ", call);
		va_list args;

		va_start(args, format);
		(void)vsnprintf(line + n, sizeof(line) - n, format, args);
		va_end(args);
		log_line(line);
	}
	errno = error;
	return error;
}

EXPORT void *warpcm_allocate(const char *call, size_t size)
{
	void *block = calloc(1, size);

	if (!block)
		warpcm_fail(call, ENOMEM, "out of memory");
	return block;
}
