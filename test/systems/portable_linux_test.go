//go:build systems

package systems

import "testing"

// TestPortable runs the code that macOS uses, built for Linux.
func TestPortable(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	n.command = embedded(goTool(t, "cmctl", nil, "build", "-tags", "portable", "cmd/cmctl"))

	t.Run("resolve", n.testPortableAnswer)
	t.Run("IPv4", func(t *testing.T) { n.testConnections(t, host4, peer4) })
	t.Run("IPv6", func(t *testing.T) { n.testConnections(t, host6, peer6) })
	t.Run("errors", n.testErrors)
}
