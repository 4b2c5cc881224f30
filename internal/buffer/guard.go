package buffer

import (
	"fmt"
	"runtime/debug"
)

// Guard runs f, which touches memory that the application may have mapped itself.
// If that raises SIGSEGV or SIGBUS, f stops there, and Guard returns an error
// that gives the address. Any other panic goes on.
func Guard(f func()) (err error) {
	before := debug.SetPanicOnFault(true)
	defer func() {
		debug.SetPanicOnFault(before)
		switch r := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = fmt.Errorf("memory fault at address %#x: the page is not mapped, forbids this access, or lies past the end of its file", r.Addr())
		default:
			panic(r)
		}
	}()
	f()
	return nil
}
