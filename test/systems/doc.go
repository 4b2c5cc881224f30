// Package systems runs cmctl where Linux's netlink is not to be had: under Wine
// and gVisor, in a seccomp sandbox, and with the portable code that macOS uses.
// It needs the build tag "systems"; see docs/systems.md.
package systems
