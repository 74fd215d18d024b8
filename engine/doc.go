// Package engine keeps each caller's session, and takes its requests through
// the four packages below it. Start at [New]; job.go lists a request's stages.
//
//	keyring   whose key it is, and where it may go
//	scheme    what the algorithm needs before and after the provider
//	sched     whose turn it is
//	provider  who computes, and whether to believe the answer
//
// The lock order is Engine.mu, then the keyring's locks. Each of Session.mu,
// users.mu, lostKeys.mu, tallies.mu and speeds.mu is taken alone, and no provider is called under one.
package engine
