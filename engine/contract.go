package engine

import "github.com/p11accel/p11accel/engine/provider"

// The parts of the contract that the engine names often.
type (
	Provider   = provider.Provider
	State      = provider.State
	Capability = provider.Capability
	KeySource  = provider.KeySource
	KeySpec    = provider.KeySpec
	Key        = provider.Key
	Forms      = provider.Forms
	Stream     = provider.Stream
	Task       = provider.Task
)

// The forms.
const (
	Raw   = provider.Raw
	PKCS1 = provider.PKCS1
	PSS   = provider.PSS
	OAEP  = provider.OAEP
)
