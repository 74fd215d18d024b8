package daemon

import (
	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/hsm"
	"github.com/p11accel/p11accel/hsm/uri"
	"github.com/p11accel/p11accel/internal/config"
)

// tokens opens the providers of type pkcs11.
type tokens struct{ fleet *hsm.Fleet }

func newTokens(log hclog.Logger, stateDir string) *tokens {
	return &tokens{hsm.NewFleet(log, stateDir)}
}

// open never fails: a provider that cannot start is Down with the reason, and keeps trying.
func (t *tokens) open(p config.Provider) provider.Provider {
	return t.fleet.Open(hsm.Settings{
		Name: p.Name, Module: p.Module, InitString: p.InitString, Token: p.Token, PINFile: p.PINFile,
		User: p.User, Env: p.Env, Sessions: p.Sessions, HangTimeout: p.HangTimeout,
	})
}

// locatorServes reports whether the key that a URI names may be on p's token.
// The provider has the last word, since only it knows all of the token's attributes.
func locatorServes(locator string, p config.Provider) (bool, error) {
	key, err := uri.Parse(locator)
	if err != nil || p.Module == "" {
		return false, err
	}
	token, err := uri.ParseToken(p.Token)
	return err == nil && key.MayBeOn(token), err
}
