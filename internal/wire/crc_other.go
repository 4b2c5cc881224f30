//go:build !amd64 || purego

package wire

func fastChecksum([]byte) (sum uint32, ok bool) { return 0, false }
