package labtest

import (
	"os"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab"
)

// TestVerdicts runs the test binary on a test that misbehaves, and checks that
// the verdict comes out of its namespace.
func TestVerdicts(t *testing.T) {
	const faultEnv = "WARPCM_LABTEST_FAULT"
	if fault := os.Getenv(faultEnv); fault != "" {
		Run(t, func(t *testing.T, _ *Host) {
			switch fault {
			case "error":
				t.Run("fine", func(*testing.T) {})
				t.Run("faulty", func(t *testing.T) { t.Error("the reason") })
			case "panic":
				panic("the reason")
			case "exit":
				os.Exit(0)
			case "missing":
				Unavailable(t, "the reason")
			}
		})
		return
	}
	if err := netlab.Available(); err != nil {
		Unavailable(t, "%v", err)
	}
	for _, tt := range []struct{ fault, ci, verdict, says string }{
		{"none", "true", "PASS", ""},
		{"error", "", "FAIL", "the reason"},
		{"panic", "", "FAIL", "the reason"},
		{"exit", "", "FAIL", "os.Exit"},
		{"missing", "", "SKIP", "the reason"},
		{"missing", "true", "FAIL", "the reason"},
	} {
		cmd := selfCommand("-test.v", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(cmd.Env, faultEnv+"="+tt.fault, "CI="+tt.ci)
		out, _ := cmd.CombinedOutput()
		if !strings.Contains(string(out), "\n--- "+tt.verdict) || !strings.Contains(string(out), tt.says) ||
			strings.Contains(string(out), "/fine") {
			t.Errorf("%+v: the output is\n%s", tt, out)
		}
	}
}

func TestLeaksAreSeen(t *testing.T) {
	leaks := watchLeaks()
	file, err := os.Open(os.DevNull)
	Check(t, err)
	release := make(chan struct{})
	go func() { <-release }()

	err = leaks()
	for _, want := range []string{"leaked descriptor", os.DevNull, "TestLeaksAreSeen"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the report lacks %q: %v", want, err)
		}
	}
	close(release)
	Check(t, file.Close())
	Eventually(t, leaks)
}
