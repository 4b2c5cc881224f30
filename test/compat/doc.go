// Package compat runs the last release's clients against this daemon, and these
// clients against the last release's daemon. It needs the build tag "compat" and
// the repository's history; see docs/contributing.md.
package compat
