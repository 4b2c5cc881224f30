//go:build install

package install

import (
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

const (
	checkout = "../.."
	module   = "github.com/warpcm/warpcm"
)

func TestMain(m *testing.M) { labtest.Main(m) }

// run runs a program that must succeed, and returns its output. It sets no time
// limit, since builds may start from an empty cache.
func run(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), labtest.Program(t, args[0]), args[1:]...)
	var stderr strings.Builder
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s%s", args, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func wantAll(t *testing.T, got string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(got) {
			t.Errorf("%s is not in:\n%s", pattern, got)
		}
	}
}

// wantVersion checks what both programs in bin report.
func wantVersion(t *testing.T, bin, pattern string) {
	t.Helper()
	var cmctl struct{ Version string }
	labtest.Check(t, json.Unmarshal([]byte(run(t, bin, nil, bin+"/cmctl", "--version", "--json")), &cmctl))
	wantAll(t, cmctl.Version, "^"+pattern+"$")
	wantAll(t, run(t, bin, nil, bin+"/warpcmd", "--version"), " "+pattern+"$")
}

func TestPackage(t *testing.T) {
	t.Parallel()
	labtest.Program(t, "dh")
	dist, root := labtest.TempDir(t), labtest.TempDir(t)
	run(t, checkout, nil, "make", "package", "DIST="+dist)
	field := func(deb, name string) string { return run(t, dist, nil, "dpkg-deb", "--field", deb, name) }
	version := run(t, checkout, nil, "sh", "deploy/version")
	deb := filepath.Join(dist, "warpcm_"+version+"_"+run(t, dist, nil, "dpkg", "--print-architecture")+".deb")
	run(t, dist, nil, "dpkg-deb", "--extract", deb, root)
	run(t, dist, nil, "dpkg-deb", "--control", deb, dist+"/control")

	// Nothing leads to the checkout, or to a daemon of this machine's.
	env := []string{"PATH=" + root + "/usr/bin:/usr/bin:/bin", "MANPATH=" + root + "/usr/share/man", "WARPCM_LIB=", "WARPCM_SOCKET=", "LD_LIBRARY_PATH="}
	shell := func(t *testing.T, script string) string { return run(t, root, env, "bash", "-ec", script) }
	for name, check := range map[string]func(*testing.T){
		"lintian": func(t *testing.T) {
			wantAll(t, run(t, dist, nil, "lintian", "--fail-on", "none", "--show-overrides", deb),
				`^(([NW]:|O: warpcm: statically-linked-binary) .*\n?)*$`)
		},
		"version": func(t *testing.T) {
			wantAll(t, field(deb, "Version"), "^"+regexp.QuoteMeta(version)+"$")
			wantVersion(t, root+"/usr/bin", regexp.QuoteMeta(version))
		},
		"demo": func(t *testing.T) {
			wantAll(t, shell(t, "cmctl demo"), `ok +write .*digests match`, `ok +read .*digests match`, `All of it worked`)
		},
		"C programs": func(t *testing.T) {
			labtest.Program(t, "ibv_devinfo")
			wantAll(t, shell(t, "cmctl run --embedded -- ibv_devinfo"), `hca_id:\s+warp0`, `state:\s+PORT_ACTIVE`)
			wantAll(t, shell(t, "cmctl run --embedded -- ldd /usr/bin/ibv_devinfo"), regexp.QuoteMeta(root+"/usr/lib/warpcm/libibverbs.so.1"))
		},
		"the unit's command": func(t *testing.T) {
			labtest.Program(t, "ibv_devinfo")
			wantAll(t, shell(t, "cat lib/systemd/system/warpcmd.service usr/lib/sysusers.d/warpcm.conf etc/default/warpcmd"),
				`\nExecStart=/usr/bin/warpcmd `, `\nu warpcm `, `\n#WARPCM_METRICS=`)
			socket := filepath.Join(dist, "d.sock")
			labtest.Self(t).Start(exec.Command(root+"/usr/bin/warpcmd", "--socket", socket)).Await("msg=listening")
			wantAll(t, shell(t, "cmctl run --socket "+socket+" -- ibv_devinfo"), `hca_id:\s+warp0`)
		},
		"the system's libraries stay": func(t *testing.T) {
			labtest.Check(t, fs.WalkDir(os.DirFS(root), ".", func(name string, _ fs.DirEntry, err error) error {
				if strings.Contains(name, "ld.so") || strings.Contains(name, ".so") && filepath.Dir(name) != "usr/lib/warpcm" {
					t.Errorf("the dynamic loader may find %s", name)
				}
				return err
			}))
			wantAll(t, run(t, dist, nil, "ls", "control"), `^conffiles\ncontrol\nmd5sums\npostinst\npostrm\nprerm$`) // no shlibs, no trigger for ldconfig
			if control := run(t, dist, nil, "cat", "control/control"); regexp.MustCompile(`(?m)^(Provides|Replaces|Conflicts|Breaks|Depends:.*(verbs|rdma))`).MatchString(control) {
				t.Errorf("the control file is:\n%s", control)
			}
		},
		"manual pages": func(t *testing.T) {
			labtest.Program(t, "man")
			for page, command := range map[string]string{"cmctl": "cmctl", "cmctl-run": "cmctl run", "cmctl-bench-lat": "cmctl bench lat", "warpcmd": "warpcmd"} {
				flags := regexp.MustCompile(` --[a-z-]+`).FindAllString(shell(t, command+" --help"), -1)
				wantAll(t, shell(t, "man "+page), slices.Concat(flags, []string{"SYNOPSIS\n +" + command, "EXAMPLES"})...)
			}
		},
		"completions": func(t *testing.T) {
			wantAll(t, shell(t, "cd usr/share; . bash-completion/completions/cmctl; . bash-completion/completions/warpcmd; complete -p; "+
				"head -qn1 zsh/vendor-completions/* fish/vendor_completions.d/*; warpcmd __complete --log-"),
				`__start_cmctl cmctl`, `__start_warpcmd warpcmd`, `#compdef cmctl`, `#compdef warpcmd`, `fish completion for cmctl`, `--log-level`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t)
		})
	}
}

// TestGoInstall installs the checkout's last commit. git maps the module's URL to
// the checkout, and the other modules come from Go's cache.
func TestGoInstall(t *testing.T) {
	t.Parallel()
	bin := labtest.TempDir(t)
	commit := run(t, checkout, nil, "git", "rev-parse", "HEAD")
	run(t, bin, []string{
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_VALUE_0=https://" + module,
		"GIT_CONFIG_KEY_0=url.file://" + run(t, checkout, nil, "git", "rev-parse", "--show-toplevel") + ".insteadOf",
		"GOPROXY=file://" + run(t, bin, nil, "go", "env", "GOMODCACHE") + "/cache/download",
		"GONOPROXY=" + filepath.Dir(module), "GOSUMDB=off", "GOBIN=" + bin, "CGO_ENABLED=0",
	}, "go", "install", module+"/cmd/...@"+commit)
	wantVersion(t, bin, `v\d+\.\d+\.\d+(-\S*`+commit[:12]+`|-\w+)?`)
	wantAll(t, run(t, bin, nil, bin+"/cmctl", "demo"), "All of it worked")
}

func TestVersionsSortAsTheirCommitsDo(t *testing.T) {
	t.Parallel()
	dir, clones := t.TempDir(), t.TempDir()
	run(t, checkout, nil, "cp", "--parents", "deploy/version", "internal/version/version.go", dir)
	next := strings.TrimSuffix(run(t, dir, nil, "sh", "deploy/version"), "~devel")
	env := []string{"GIT_CONFIG_GLOBAL=/dev/null", "GIT_AUTHOR_NAME=t", "GIT_COMMITTER_NAME=t", "EMAIL=t@example.com", "NEXT=" + next, "CLONES=" + clones}
	const commit = `commit() { GIT_COMMITTER_DATE="$1 +0100" git commit -q --allow-empty -m x; }; `
	before := next + "~devel"
	for _, step := range [][2]string{
		{"git init -q; git add .; commit 2030-01-02T10:00:00", `~git20300102\.090000\.[0-9a-f]{12}`},
		{"git tag v0.0.1; commit 2030-01-02T10:00:01", `~git20300102\.090001\.\w+`},
		{"git tag v$NEXT-rc1", `~rc1`},
		{"commit 2030-01-03T10:00:00; git tag v$NEXT", ``},
		{"commit 2030-01-04T10:00:00", `\+git20300104\.\w+\.\w+`},
		{"echo >>deploy/version", `\+git20300104\.\w+\.\w+\+dirty`},
	} {
		version := run(t, dir, env, "sh", "-ec", commit+step[0]+"; deploy/version")
		wantAll(t, version, "^"+regexp.QuoteMeta(next)+step[1]+"$")
		run(t, dir, nil, "dpkg", "--compare-versions", before, "lt", version)
		before = version
	}
	wantAll(t, run(t, dir, env, "sh", "-ec", `git clone -q --depth 1 "file://$PWD" "$CLONES"; "$CLONES/deploy/version"`), `~git20300104\.090000\.\w+$`)
}
