// Package interop tests warpcm against Linux's own iWARP stack: the siw driver
// and rdma-core's programs.
//
// With the build tag "interop", the tests boot Linux under qemu; "make interop"
// builds the guest and runs them. Without it, they replay exchanges recorded
// from such runs. After a deliberate change to what warpcm sends,
// "make interop ARGS=-record" records them anew.
package interop
