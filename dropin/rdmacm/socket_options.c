/* rsockets: options and flags. */
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/time.h>

#include "socket.h"

/* The options at SOL_SOCKET that the kernel keeps, on the program's end of the pair. The core keeps the rest. */
static const int kernel_options[] = {SO_RCVTIMEO, SO_SNDTIMEO, SO_LINGER, SO_TYPE};
enum { KERNEL_OPTIONS = sizeof(kernel_options) / sizeof(kernel_options[0]) };

static bool kernel_keeps(int level, int name)
{
	for (int i = 0; level == SOL_SOCKET && i < KERNEL_OPTIONS; i++)
		if (name == kernel_options[i])
			return true;
	return false;
}

void inherit_options(int listener, int fd)
{
	for (int i = 0; i < KERNEL_OPTIONS; i++) {
		struct timeval value; /* the largest */
		socklen_t size = sizeof(value);

		if (kernel_options[i] != SO_TYPE &&
		    getsockopt(listener, SOL_SOCKET, kernel_options[i], &value, &size) == 0)
			setsockopt(fd, SOL_SOCKET, kernel_options[i], &value, size);
	}
}

EXPORT int rsetsockopt(int socket, int level, int optname, const void *optval, socklen_t optlen)
{
	int value;

	if (kernel_keeps(level, optname))
		return find_socket(__func__, socket) ? setsockopt(socket, level, optname, optval, optlen) : -1;
	if (!optval || optlen < sizeof(value))
		return status(FAIL(EINVAL, "the value is NULL, or shorter than an int"));
	memcpy(&value, optval, sizeof(value));
	return status(SOCKET_CORE(__func__, set_socket_option, socket, level, optname, value));
}

EXPORT int rgetsockopt(int socket, int level, int optname, void *optval, socklen_t *optlen)
{
	int value = 0;

	if (kernel_keeps(level, optname))
		return find_socket(__func__, socket) ? getsockopt(socket, level, optname, optval, optlen) : -1;
	if (!optval || !optlen || *optlen < sizeof(value))
		return status(FAIL(EINVAL, "the room for the value is NULL, or shorter than an int"));
	if (SOCKET_CORE(__func__, get_socket_option, socket, level, optname, &value) != 0)
		return -1;
	memcpy(optval, &value, sizeof(value));
	*optlen = sizeof(value);
	return 0;
}

EXPORT int rfcntl(int socket, int cmd, ...)
{
	va_list args;

	if (!find_socket(__func__, socket))
		return -1;
	if (cmd == F_GETFL || cmd == F_GETFD)
		return fcntl(socket, cmd);
	if (cmd != F_SETFL && cmd != F_SETFD)
		return status(FAIL(EOPNOTSUPP, "the command %d is not supported", cmd));
	va_start(args, cmd);
	int flags = va_arg(args, int);
	va_end(args);
	return fcntl(socket, cmd, flags);
}
