package main

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cmd/internal/cli"
	"github.com/warpcm/warpcm/internal/escape"
	"github.com/warpcm/warpcm/internal/input"
)

// connFlags are the flags of every command that makes connections.
type connFlags struct {
	params   cm.Params // the fields that a flag sets directly
	from     netip.AddrPort
	text     string
	ird, ord int
}

const defaultReads = 128

// addConnFlags gives cmd the connection flags, except those that carry private
// data.
func addConnFlags(cmd *cobra.Command) *connFlags {
	c := new(connFlags)
	p, f := &c.params, cmd.Flags()
	f.Var(cli.Parsed(&c.from, "IP[:port]", input.IP), "from", "connect from this address (default: the kernel's choice)")
	addDeviceFlag(cmd, &p.Device)
	f.Var(cli.Number(&p.MaxRevision, 2, 1, 2), "mpa-rev", "the highest MPA revision to use, 1 or 2")
	f.Var(cli.Parsed(&p.Nop, "LIST", parseNop), "nop", "the nops to offer: any of write,read,send, or none (default: all three)")
	f.BoolVar(&p.NoCRC, "no-crc", false, "turn CRCs off, if the peer does too")
	f.BoolVar(&p.Markers, "markers", false, "ask the peer to send markers")
	f.BoolVar(&p.LargeSegments, "large-segments", false, "send FPDUs of up to 64 KiB, if the peer asks for them too")
	f.Var(cli.Number(&c.ird, defaultReads, 0, cm.MaxReads), "ird", "how many Reads the peer may have outstanding; 0 for none")
	f.Var(cli.Number(&c.ord, defaultReads, 0, cm.MaxReads), "ord", "how many Reads this side may have outstanding; 0 for none")
	f.BoolVar(&p.SendFirst, "send-first", false, "as the passive side without a nop, send without waiting for the peer")
	f.BoolVar(&p.LongPrivateData, "long-private-data", false, "allow 508 bytes of private data, not 252; never with a Linux peer")
	offer(cmd, "mpa-rev", "1", "2")
	offer(cmd, "nop", "write", "read", "send", "none")
	return c
}

func addDeviceFlag(cmd *cobra.Command, name *string) {
	cmd.Flags().Var(cli.Parsed(name, "NAME", parseName), "dev", "use only this network port, such as eth0")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("dev", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		ports, _ := net.Interfaces() // without the list there is nothing to offer
		var names []string
		for _, port := range ports {
			if escape.Text(port.Name) == port.Name { // the shell would print it as it is
				names = append(names, port.Name)
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}))
}

// withPrivateData adds the flags that carry private data.
func (c *connFlags) withPrivateData(cmd *cobra.Command) *connFlags {
	f := cmd.Flags()
	f.StringVar(&c.text, "private-data", "", "send `TEXT` with the request, accept or reject")
	f.Var(cli.Parsed(&c.params.PrivateData, "HEX", input.Hex), "private-data-hex", "the same, as hex digits")
	return c
}

func parseNop(s string) (nop cm.Nop, err error) {
	names := strings.FieldsFunc(s, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`,;+|"'`, r) })
	if s = strings.Join(names, ","); strings.EqualFold(s, "all") {
		return 0, nil // the default
	}
	err = nop.UnmarshalText([]byte(s))
	return nop, err
}

// active returns the parameters for connecting.
func (c *connFlags) active() (cm.Params, error) {
	p := c.params
	if c.text != "" {
		if p.PrivateData != nil {
			return p, usagef("give --private-data or --private-data-hex, not both")
		}
		p.PrivateData = []byte(c.text)
	}
	if c.from.IsValid() {
		p.LocalAddr = c.from.String()
	}
	p.IRD, p.ORD = reads(c.ird), reads(c.ord)
	return p, checkPrivateData(p)
}

// passive returns the parameters for listening and accepting.
func (c *connFlags) passive() (cm.Params, error) {
	if c.from.IsValid() {
		return cm.Params{}, usagef("--from is for the side that connects; a listener uses the address that it listens on")
	}
	return c.active()
}

func reads(n int) int {
	if n == 0 {
		return cm.NoReads
	}
	return n
}

// checkPrivateData finds at once what a listener would otherwise learn from its
// first request.
func checkPrivateData(p cm.Params) error {
	portable, long := 252, 508
	if p.MaxRevision == 1 { // the frame has no IRD and ORD
		portable, long = 256, 512
	}
	tooLong := fmt.Sprintf("%d bytes of private data are too many", len(p.PrivateData))
	switch n := len(p.PrivateData); {
	case n > long:
		return usagef("%s: the limit is %d, or %d with --long-private-data", tooLong, portable, long)
	case n > portable && !p.LongPrivateData:
		return usagef("%s: the limit is %d, which Linux peers take; --long-private-data allows %d", tooLong, portable, long)
	}
	return nil
}
