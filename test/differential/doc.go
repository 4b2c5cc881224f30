// Package differential tests that warpcm connects wherever plain TCP does, from
// the same source and by the same link. It builds small random networks from
// seeds, and connects in both ways. docs/reliability.md describes it.
package differential
