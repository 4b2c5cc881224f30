//go:build !linux

package routing

func interfaces() ([]Port, error) { return netInterfaces() }
