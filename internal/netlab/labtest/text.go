package labtest

import "math/rand/v2"

// Text returns n random bytes that are fit to appear in a failed test's log.
func Text(n int) []byte {
	const letters = "abcdefghijklmnopqrstuvwxyz01234\n"
	b := make([]byte, n)
	for i := range b {
		b[i] = letters[rand.N(len(letters))]
	}
	return b
}
