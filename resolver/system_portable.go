//go:build portable

package resolver

// portableOnly has every system give the portable answer, so that the code
// that macOS uses can be tested on Linux.
const portableOnly = true
