// Package soak runs hosts, daemons and clients that check every byte under a
// seeded schedule of faults. It needs the build tag "soak"; see
// docs/reliability.md.
package soak
