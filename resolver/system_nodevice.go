//go:build !linux && !windows && !darwin

package resolver

import "errors"

func setDevice(uintptr, int) error { return errors.ErrUnsupported }
