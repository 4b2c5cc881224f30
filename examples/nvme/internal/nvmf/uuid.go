package nvmf

import (
	"crypto/sha256"
	"fmt"
)

// A UUID identifies a host or a namespace.
type UUID [16]byte

// NewUUID returns the UUID that belongs to a name (RFC 9562, version 8).
func NewUUID(name string) UUID {
	sum := sha256.Sum256([]byte(name))
	sum[6], sum[8] = sum[6]&0x0f|0x80, sum[8]&0x3f|0x80 // the version and the variant
	return UUID(sum[:])
}

// NQN returns the qualified name of whatever has no other name than u.
func (u UUID) NQN() string {
	return fmt.Sprintf("nqn.2014-08.org.nvmexpress:uuid:%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}
