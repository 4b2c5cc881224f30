// Package manual tests the README and the pages in docs/. It runs their
// commands, compares what those print with what the pages show, and follows
// their links. docs/contributing.md says how to mark a page's blocks.
package manual
