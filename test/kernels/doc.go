// Package kernels tests warpcm on kernels other than the machine's own: Debian
// 12's Linux 6.1 and 6.12, under qemu. They have features that a build machine
// often lacks, such as VRFs, and can be booted with any arguments.
//
// The tests need the build tag "interop" and root; "make kernels" builds the
// guests and runs them.
package kernels
