# Builds the C libraries and their Go core into OUT. SANITIZE=address builds the C with AddressSanitizer.

GO ?= go
OUT ?= ../lib/warpcm
CFLAGS ?= -O2 -g

LANGUAGE := -std=gnu11 -D_GNU_SOURCE -Wall -Wextra
# Link-time optimization would drop the .symver directives.
COMPILE := $(CC) $(LANGUAGE) $(CPPFLAGS) $(CFLAGS) -pthread -fPIC -fvisibility=hidden -ftls-model=initial-exec -fno-lto
# Threads and signal handlers outlive dlclose, hence nodelete.
LINK := -shared -Wl,-z,nodelete,-z,now,-z,relro,-Bsymbolic-functions $(LDFLAGS)
ifdef SANITIZE
COMPILE += -fsanitize=$(SANITIZE) -fno-omit-frame-pointer
else
# Clang leaves a sanitizer's own symbols undefined.
LINK += -Wl,-z,defs
endif

VERBS := $(wildcard verbs/*.c)
RDMACM := $(wildcard rdmacm/*.c)

# The libraries are always rebuilt: that takes seconds, and the flags may have changed.
.PHONY: all verbs rdmacm core check lint format

all: verbs rdmacm core

# The links are for programs that pass those names to dlopen, as NCCL does.
verbs: check
	@mkdir -p "$(OUT)"
	$(COMPILE) $(VERBS) $(LINK) -Wl,-soname,libibverbs.so.1,--version-script=verbs/libibverbs.map -ldl \
		-o "$(OUT)/libibverbs.so.1"
	@ln -sf libibverbs.so.1 "$(OUT)/libibverbs.so"

# An RPATH, unlike a RUNPATH, ranks above LD_LIBRARY_PATH, where the system's libibverbs may be.
rdmacm: verbs
	$(COMPILE) $(RDMACM) $(LINK) -Wl,-soname,librdmacm.so.1,--version-script=rdmacm/librdmacm.map \
		-Wl,--disable-new-dtags,-rpath,'$$ORIGIN' "$(OUT)/libibverbs.so.1" -o "$(OUT)/librdmacm.so.1"
	@ln -sf librdmacm.so.1 "$(OUT)/librdmacm.so"

# Go's preemption signal, SIGURG, belongs to the program.
core: check
	CGO_ENABLED=1 CGO_CPPFLAGS="$(CPPFLAGS)" $(GO) build -tags dropin -buildmode=c-shared \
		-ldflags=-X=runtime.godebugDefault=asyncpreemptoff=1 -o "$(OUT)/libwarpcm-core.so" ./core
	@rm -f "$(OUT)/libwarpcm-core.h"

check:
	@printf '\043include <%s>\n' stdlib.h infiniband/verbs.h rdma/rdma_cma.h | \
		$(CC) $(CPPFLAGS) -E - >/dev/null 2>&1 || { \
		echo "The C libraries need Linux, a C compiler and rdma-core's headers. To install those:"; \
		echo "  Debian, Ubuntu: apt install gcc libc6-dev libibverbs-dev librdmacm-dev"; \
		echo "  Fedora, RHEL:   dnf install gcc rdma-core-devel"; \
		exit 1; }

C_FILES := $(wildcard */*.[ch] $(addprefix ../test/dropin/testdata/,*.[ch] */*.[ch]) ../test/bench/testdata/*.c ../test/programs/testdata/*.c)
LINT_C = $(COMPILE) -Werror $(2) -S $(1) -o /dev/null && \
	clang-tidy --quiet $(1) -- $(LANGUAGE) $(CPPFLAGS) $(2) -fno-caret-diagnostics

lint: $(addprefix lint/,$(filter %.c,$(C_FILES)))
	clang-format --dry-run -Werror $(C_FILES)

lint/%.c: check
	$(call LINT_C,$*.c)

lint/../test/programs/testdata/mpi.c: check
	dirs=$$(mpicc --showme:incdirs) && $(call LINT_C,$(@:lint/%=%),$$(printf ' -isystem %s' $$dirs))

# The core's C includes a header that cgo writes.
lint/core/%.c: check
	tmp=$$(mktemp -d) && trap 'rm -rf "$$tmp"' EXIT && \
	(cd core && $(GO) tool cgo -objdir "$$tmp" $$($(GO) list -tags dropin -f '{{join .CgoFiles " "}}')) && \
	$(call LINT_C,core/$*.c,-Icore -isystem "$$tmp")

format:
	clang-format -i $(C_FILES)
