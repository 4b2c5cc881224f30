// Package scale tests warpcm at the size of a cluster: a full mesh of 64 hosts,
// 10,000 connections in one process, and a listener beset by idle callers. It
// needs the build tag "scale"; see docs/reliability.md.
package scale
