package doctor

import (
	"context"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/apart"
	"github.com/p11accel/p11accel/hsm/ossl"
	"github.com/p11accel/p11accel/hsm/token"
)

// ListCommand is the hidden command that runs [ListTokens].
const ListCommand = "list-tokens"

// p11KitFolders hold the files that register modules.
var p11KitFolders = []string{"/etc/pkcs11/modules", "/usr/share/p11-kit/modules"}

var moduleLine = regexp.MustCompile(`(?m)^[ \t]*module:[ \t]*(\S+)`)

// registeredModule returns the library that one of those files names, or "".
func registeredModule(path string) string {
	text, _ := os.ReadFile(path) // an unreadable one names nothing
	if match := moduleLine.FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return ""
}

type moduleSettings struct {
	Module, InitString string
	Pairing            *pairing     // asked instead of the list
	OpenSSL            *ossl.Module // likewise
}

type tokenList struct {
	Tokens  []token.Listing
	Paired  bool
	OpenSSL *inspection
}

// ListTokens reads a module's settings from standard input, and answers with its tokens, or tries a pairing or an OpenSSL module.
func ListTokens() error {
	var module *token.Module
	defer func() {
		if module != nil { // after the answer, which a crash here must not cost
			module.Close()
		}
	}()
	return apart.Answer(func(settings moduleSettings) (list tokenList, err error) {
		if settings.OpenSSL != nil {
			list.OpenSSL, err = inspect(*settings.OpenSSL)
			return list, err
		}
		if module, err = token.Open(settings.Module, settings.InitString, new(token.Watch)); err != nil {
			return list, err
		}
		if settings.Pairing != nil {
			list.Paired, err = settings.Pairing.try(module)
		} else {
			list.Tokens, err = module.List()
		}
		return list, err
	})
}

func listTokens(ctx context.Context, settings moduleSettings, env []string) ([]token.Listing, error) {
	list, err := askModule(ctx, settings, env, patience)
	return list.Tokens, err
}

func askModule(ctx context.Context, settings moduleSettings, env []string, limit time.Duration) (tokenList, error) {
	return apart.Ask[moduleSettings, tokenList](ctx, limit, ListCommand, settings.Module, settings, slices.Concat(os.Environ(), env, []string{"P11ACCEL_INSIDE_DAEMON=1"}))
}

// tokenSetting is the label, or a URI if that would not tell t from the others.
func tokenSetting(t token.Listing, all []token.Listing) string {
	if t.Label == "" || slices.ContainsFunc(all, func(other token.Listing) bool { return other.Label == t.Label && other.Name != t.Name }) {
		return t.Name
	}
	return t.Label
}
