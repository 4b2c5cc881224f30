// Package install tests the ways to install warpcm: the Debian package, and
// "go install". "make test-package" runs its tests, which have the tag install.
package install
