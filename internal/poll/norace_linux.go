//go:build !race

package poll

func beforeWrite() {}
func afterRead()   {}
