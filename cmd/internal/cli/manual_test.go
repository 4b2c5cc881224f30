package cli

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestAManualPageShowsHelpAsItIsWritten(t *testing.T) {
	cmd := &cobra.Command{
		Use: "tool", Short: "Do it", Run: func(*cobra.Command, []string) {},
		Long:    ".profile is read,\n../lib too.\n\n  a   table",
		Example: `  tool --send 'a\n'`,
	}
	cmd.Flags().IntP("dry-runs", "n", 3, "try `N` times")
	page := manualPage(cmd, "1", "2030-01-02")
	for _, want := range []string{
		".SH NAME\ntool \\- Do it\n",
		".PP\n\\&.profile is read,\n\\&../lib too.\n",
		".nf\n  a   table\n.fi\n",
		".B \\-n, \\-\\-dry\\-runs N\ntry N times (default 3)\n",
		".nf\ntool \\-\\-send \\(aqa\\en\\(aq\n.fi\n",
	} {
		if !strings.Contains(page, want) {
			t.Errorf("%q is not in:\n%s", want, page)
		}
	}
}
