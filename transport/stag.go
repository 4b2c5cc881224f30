package transport

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"sync"
)

// stags issues the process's STags. It encrypts a counter with a 32-bit Feistel
// network, so that they cover the whole range, cannot be predicted, and repeat
// only after 2^32 others (RFC 5040, section 8.1.1).
var stags struct {
	mu      sync.Mutex // guards all fields
	round   cipher.Block
	counter uint32
	block   [aes.BlockSize]byte // kept here, since it would escape from a stack
}

const stagRounds = 8

// newSTag returns a fresh STag, never 0.
func newSTag() uint32 {
	stags.mu.Lock()
	defer stags.mu.Unlock()
	if stags.round == nil {
		_, _ = rand.Read(stags.block[:])               // never fails
		stags.round, _ = aes.NewCipher(stags.block[:]) // fails only for a wrong key size
	}
	for {
		stags.counter++
		left, right := uint16(stags.counter>>16), uint16(stags.counter)
		for i := range byte(stagRounds) {
			stags.block = [aes.BlockSize]byte{i, byte(right >> 8), byte(right)}
			stags.round.Encrypt(stags.block[:], stags.block[:])
			left, right = right, left^binary.BigEndian.Uint16(stags.block[:])
		}
		if stag := uint32(left)<<16 | uint32(right); stag != 0 {
			return stag
		}
	}
}
