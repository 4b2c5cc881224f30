package dropin_test

import (
	"debug/elf"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/rig"
)

// unversionedHooks stand in for libc's functions, whatever their version.
var unversionedHooks = []string{
	"__sysv_signal", "__xstat", "__xstat64", "access", "bsd_signal", "sigaction", "signal", "stat", "stat64", "sysv_signal",
}

// exportedSymbol is a definition in a library's dynamic symbol table.
type exportedSymbol struct {
	name, version string
	kind          elf.SymType
}

// exportedSymbols returns a library's exports, and for each whether it is its name's default version.
func exportedSymbols(t *testing.T, path string) map[exportedSymbol]bool {
	t.Helper()
	symbols, err := openLibraryFile(t, path).DynamicSymbols()
	labtest.Check(t, err)
	exports := map[exportedSymbol]bool{}
	for _, s := range symbols {
		// The absolute symbols are the names of the versions.
		if s.Section != elf.SHN_UNDEF && s.Section != elf.SHN_ABS && elf.ST_BIND(s.Info) != elf.STB_LOCAL {
			exports[exportedSymbol{s.Name, s.Version, elf.ST_TYPE(s.Info)}] = !s.VersionIndex.IsHidden()
		}
	}
	if len(exports) == 0 {
		t.Fatalf("%s exports nothing", path)
	}
	return exports
}

func openLibraryFile(t *testing.T, path string) *elf.File {
	t.Helper()
	file, err := elf.Open(path)
	labtest.Check(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

func builtLibraryPath(t *testing.T, name string) string {
	t.Helper()
	return filepath.Join(filepath.Dir(rig.Dropin(t)), "../lib/warpcm", name)
}

func systemLibraryPath(t *testing.T, name string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), labtest.Program(t, "cc"), "-print-file-name="+name).Output()
	labtest.Check(t, err)
	path := strings.TrimSpace(string(out))
	if !filepath.IsAbs(path) {
		labtest.Unavailable(t, "the system has no %s", name)
	}
	return path
}

func TestSymbolsOfTheSystemAllExist(t *testing.T) {
	for _, name := range []string{"libibverbs.so.1", "librdmacm.so.1"} {
		ours := exportedSymbols(t, builtLibraryPath(t, name))
		for s, wantDefault := range exportedSymbols(t, systemLibraryPath(t, name)) {
			// We have several private versions, and only 34 can be the default.
			laterPrivate := strings.HasPrefix(s.version, "IBVERBS_PRIVATE_") && s.version != "IBVERBS_PRIVATE_34"
			if isDefault, ok := ours[s]; !ok {
				t.Errorf("%s lacks %s@%s (%v)", name, s.name, s.version, s.kind)
			} else if isDefault != wantDefault && !laterPrivate {
				t.Errorf("%s: %s@%s is the default: %t, want %t", name, s.name, s.version, isDefault, wantDefault)
			}
		}
	}
}

func TestSymbolsOfNewerReleasesExist(t *testing.T) {
	for name, symbols := range map[string][]string{
		"libibverbs.so.1": {
			"ibv_reg_mr_ex@IBVERBS_1.15", "ibv_query_port_speed@IBVERBS_1.16", "ibv_alloc_buf@IBVERBS_1.17",
			"ibv_create_comp_cntr@IBVERBS_1.18", "verbs_register_driver_57@IBVERBS_PRIVATE_57",
			"ibv_cmd_alloc_dmah@IBVERBS_PRIVATE_59", "verbs_set_ops@IBVERBS_PRIVATE_64", "ibv_query_gid_type@IBVERBS_PRIVATE_65",
		},
		"librdmacm.so.1": {
			"rdma_query_addrinfo@RDMACM_1.4", "rdma_resolve_addrinfo@RDMACM_1.4", "rdma_write_cm_event@RDMACM_1.4",
			"repoll_wait@RDMACM_1.5",
		},
	} {
		ours := exportedSymbols(t, builtLibraryPath(t, name))
		for _, symbol := range symbols {
			call, version, _ := strings.Cut(symbol, "@")
			if _, ok := ours[exportedSymbol{call, version, elf.STT_FUNC}]; !ok {
				t.Errorf("%s lacks %s", name, symbol)
			}
		}
	}
}

// The libraries are preloaded, so a stray export would take the place of a function of the program's.
func TestSymbolsAreNotStray(t *testing.T) {
	for name, tt := range map[string]struct {
		versioned   string
		unversioned []string
	}{
		"libibverbs.so.1": {
			`^(_?ibv_\w+|\w+_to_ibv_rate)@IBVERBS_|^(_*verbs_\w+|\w*ioctl\w*)@IBVERBS_PRIVATE_|^warpcm_\w+@WARPCM_PRIVATE$`,
			unversionedHooks,
		},
		"librdmacm.so.1": {`^(rdma_\w+|repoll_\w+|r[a-z]+)@RDMACM_`, nil},
	} {
		allowed := regexp.MustCompile(tt.versioned)
		var unversioned []string
		for s := range exportedSymbols(t, builtLibraryPath(t, name)) {
			if s.version == "" {
				unversioned = append(unversioned, s.name)
			} else if !allowed.MatchString(s.name + "@" + s.version) {
				t.Errorf("%s exports %s@%s", name, s.name, s.version)
			}
		}
		if slices.Sort(unversioned); !slices.Equal(unversioned, tt.unversioned) {
			t.Errorf("%s exports %q without a version, want %q", name, unversioned, tt.unversioned)
		}
	}
}

func TestLibrariesAreLinkedToStayLoadedAndToLoadTheCoreLate(t *testing.T) {
	for _, name := range []string{"libibverbs.so.1", "librdmacm.so.1"} {
		file := openLibraryFile(t, builtLibraryPath(t, name))
		if soname, err := file.DynString(elf.DT_SONAME); err != nil || !slices.Equal(soname, []string{name}) {
			t.Errorf("%s has the soname %q, %v", name, soname, err)
		}
		flags, err := file.DynValue(elf.DT_FLAGS_1)
		if want := uint64(elf.DF_1_NODELETE | elf.DF_1_NOW); err != nil || len(flags) != 1 || flags[0]&want != want {
			t.Errorf("%s has the flags %#x, %v; want NODELETE and NOW", name, flags, err)
		}
		if needed, err := file.ImportedLibraries(); err != nil || slices.Contains(needed, "libwarpcm-core.so") {
			t.Errorf("%s needs %q, %v; the core must not be among them", name, needed, err)
		}
	}
}
