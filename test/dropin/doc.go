// Package dropin tests the C libraries from C: their symbols, and the cases in
// testdata, which cover failures, fork, signals, cancellation and low limits.
//
// To run one case and see the libraries' log:
//
//	go test ./test/dropin -run 'TestSuite$/fork_after_first_use' -log
package dropin
