//go:build !portable

package resolver

const portableOnly = false
