package server

import "time"

// ExtendQuietPeriod makes a hosted connection that has ended wait that much longer
// for an operation that is on its way, which may take long on a busy machine.
func (s *Server) ExtendQuietPeriod(d time.Duration) { s.extraQuiet.Store(int64(d)) }
