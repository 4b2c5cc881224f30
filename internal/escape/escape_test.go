package escape

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
)

func TestEscapes(t *testing.T) {
	for in, want := range map[string][2]string{
		"eth0 é→😀":   {"eth0 é→😀", "eth0 é→😀"},
		"\x1b[2J\n":  {`\x1b[2J\n`, `\u001b[2J\n`},
		"\x7f":       {`\x7f`, `\u007f`},
		"a\u009b2J":  {`a\u009b2J`, `a\u009b2J`},
		"\u202eab":   {`\u202eab`, `\u202eab`},
		"\\\u2066":   {`\\u2066`, `\\\u2066`},
		"\U000e0041": {`\U000e0041`, `\udb40\udc41`},
		"\x9b":       {`\x9b`, `\ufffd`},
	} {
		var b strings.Builder
		if err := json.NewEncoder(JSONWriter(&b)).Encode(in); err != nil || b.String() != `"`+want[1]+"\"\n" {
			t.Errorf("%q as JSON is %q, %v; want %s", in, &b, err, want[1])
		}
		if got := Text(in); got != want[0] {
			t.Errorf("%q as text is %q; want %s", in, got, want[0])
		}
	}
}

func FuzzEscape(f *testing.F) {
	f.Add("\u0085\u061c\u200f\ufeff\xff\"")
	f.Fuzz(func(t *testing.T, s string) {
		plain, _ := json.Marshal(s)
		escaped := JSON(plain)
		var got, want string
		if json.Unmarshal(plain, &want) != nil || json.Unmarshal(escaped, &got) != nil || got != want {
			t.Errorf("%s decodes as %q, not %q", escaped, got, want)
		}
		if both := string(escaped) + Text(s); strings.ContainsFunc(both, func(r rune) bool { return !strconv.IsPrint(r) }) {
			t.Errorf("%q is not printable", both)
		}
	})
}
