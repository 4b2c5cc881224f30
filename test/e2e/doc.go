// Package e2e tests the whole product: real daemons in network namespaces, the
// bytes on the wire, and the programs as they are installed.
package e2e
