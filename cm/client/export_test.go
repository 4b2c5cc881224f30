package client

import "time"

// SetLimits replaces the limits of calls that have no deadline, in the whole process.
func SetLimits(d time.Duration) { callTimeout, resolveTimeout = d, d }
