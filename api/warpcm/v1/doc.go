// Package warpcmv1 is the generated Go form of warpcmd's gRPC API.
//
// Go programs normally use package client instead, which moves data without
// the daemon. "buf generate" in the repository's root writes the other files
// from the .proto files beside them.
package warpcmv1
