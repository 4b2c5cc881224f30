/* The device's node in /dev/infiniband, which UCX looks for. */
#include <dlfcn.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "work.h"

CASE(device_node, "")
{
	/* The names that stat has in programs built against glibc 2.32 or older. */
	int (*xstat)(int, const char *, struct stat *) = MADE(dlsym(RTLD_DEFAULT, "__xstat"));
	int (*xstat64)(int, const char *, struct stat64 *) = MADE(dlsym(RTLD_DEFAULT, "__xstat64"));
	const int kernel_layout = 0;
	struct ibv_device **list = MADE(ibv_get_device_list(NULL));
	char node[128];
	snprintf(node, sizeof(node), "/dev/infiniband/%s", list[0]->dev_name);
	ibv_free_device_list(list);

	const struct {
		const char *path;
		mode_t type; /* 0 if it is missing */
	} files[] = {
		{node, S_IFCHR},
		{"/", S_IFDIR},
		{"/proc/self/exe", S_IFREG},
		{"/dev/infiniband/warp", 0},
		{"/dev/infiniband/warp00", 0},
		{"", 0},
	};
	for (size_t i = 0; i < COUNT(files); i++) {
		const char *path = files[i].path;
		struct stat plain = {0}, old = {0};
		struct stat64 large = {0}, old_large = {0};
		if (!files[i].type) {
			FAILS(access(path, F_OK), ENOENT);
			FAILS(stat(path, &plain), ENOENT);
			FAILS(stat64(path, &large), ENOENT);
			FAILS(xstat(kernel_layout, path, &old), ENOENT);
			FAILS(xstat64(kernel_layout, path, &old_large), ENOENT);
			continue;
		}
		OK(access(path, R_OK));
		OK(stat(path, &plain));
		OK(stat64(path, &large));
		OK(xstat(kernel_layout, path, &old));
		OK(xstat64(kernel_layout, path, &old_large));
		EQ(plain.st_mode & S_IFMT, files[i].type);
		EQ(large.st_mode & S_IFMT, files[i].type);
		EQ(old.st_mode & S_IFMT, files[i].type);
		EQ(old_large.st_mode & S_IFMT, files[i].type);
	}
	OK(access(node, R_OK | W_OK));
	FAILS(access(node, X_OK), EACCES);
	FAILS(access("/dev/null/file", F_OK), ENOTDIR);
}
