// Package namespace remembers a network namespace, so that sockets which are
// opened later, and by other threads, do not end up in another.
package namespace
