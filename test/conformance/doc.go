// Package conformance holds black-box tests of the iWARP engine. They use only
// the public API of package transport, and judge the wire with a scripted peer
// that shares no code with it. docs/conformance.md maps each rule to its test.
package conformance
