// Package programs runs Debian's RDMA programs, unmodified, on warpcm's C
// libraries. They run through cmctl run, in two network namespaces, as a user
// with no capabilities. Several of them exit 0 after a failure, so the tests
// judge their output and data.
//
// It needs root, and the build tag "programs": run "make programs".
package programs
