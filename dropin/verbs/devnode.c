/* Makes the device seem to have a node in /dev/infiniband.
 *
 * UCX ignores a device unless that node is a character device that it may read and write, though it
 * never opens it. So this library defines stat and access, which take effect if it is preloaded or
 * linked. Each passes its call on. Only if that finds our node missing does it answer for /dev/null. */

/* These would make stat another name for stat64, and both are defined here. */
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS

#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "device.h"

#define NODE "/dev/infiniband/" DEVICE_NAME
#define SUBSTITUTE "/dev/null"

/* The definitions that ours hide. One is NULL if the C library lacks it, if that library comes before
 * this one, or while earlier constructors run. The hook then uses the call that takes a directory. */
static int (*_Atomic next_access)(const char *, int);
static int (*_Atomic next_stat)(const char *, struct stat *);
static int (*_Atomic next_stat64)(const char *, struct stat64 *);
static int (*_Atomic next_xstat)(int, const char *, struct stat *);
static int (*_Atomic next_xstat64)(int, const char *, struct stat64 *);

/* The hooks cannot call dlsym themselves: they may run in a signal handler, or inside malloc. */
__attribute__((constructor)) static void find_next(void)
{
	next_access = dlsym(RTLD_NEXT, "access");
	next_stat = dlsym(RTLD_NEXT, "stat");
	next_stat64 = dlsym(RTLD_NEXT, "stat64");
	next_xstat = dlsym(RTLD_NEXT, "__xstat");
	next_xstat64 = dlsym(RTLD_NEXT, "__xstat64");
	(void)dlerror(); /* a missing one is not the program's error */
}

/* Reports whether a call failed for want of our node. After ENOENT, path is known to be a string. */
static bool missed_node(int result, const char *path)
{
	return result != 0 && errno == ENOENT && strcmp(path, NODE) == 0;
}

EXPORT int access(const char *name, int type)
{
	int result = next_access ? next_access(name, type) : faccessat(AT_FDCWD, name, type, 0);

	return missed_node(result, name) ? access(SUBSTITUTE, type) : result;
}

EXPORT int stat(const char *file, struct stat *buf)
{
	int result = next_stat ? next_stat(file, buf) : fstatat(AT_FDCWD, file, buf, 0);

	return missed_node(result, file) ? stat(SUBSTITUTE, buf) : result;
}

EXPORT int stat64(const char *file, struct stat64 *buf)
{
	int result = next_stat64 ? next_stat64(file, buf) : fstatat64(AT_FDCWD, file, buf, 0);

	return missed_node(result, file) ? stat64(SUBSTITUTE, buf) : result;
}

/* Programs built against glibc 2.32 or older, such as conda-forge's, call stat by these names. */

EXPORT int __xstat(int version, const char *file, struct stat *buf)
{
	int result = next_xstat ? next_xstat(version, file, buf) : fstatat(AT_FDCWD, file, buf, 0);

	return missed_node(result, file) ? __xstat(version, SUBSTITUTE, buf) : result;
}

EXPORT int __xstat64(int version, const char *file, struct stat64 *buf)
{
	int result = next_xstat64 ? next_xstat64(version, file, buf) : fstatat64(AT_FDCWD, file, buf, 0);

	return missed_node(result, file) ? __xstat64(version, SUBSTITUTE, buf) : result;
}
