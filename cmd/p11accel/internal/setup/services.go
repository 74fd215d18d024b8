package setup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyrun"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/rehearse"
)

// servicesOf returns those of the distribution's package. Only stunnel can have several, or none.
func servicesOf(ctx context.Context, program proxyconf.Program) []*proxyrun.Service {
	return slices.DeleteFunc(proxyrun.All(ctx), func(s *proxyrun.Service) bool {
		return s.Program != program || !s.Packaged() && s.Unit != string(program)+".service"
	})
}

// running has one service for each unit, since stunnel's tunnels may share one.
func (p *plan) running() (found []*proxyrun.Service) {
	for _, s := range p.services {
		if s.PID != 0 && !slices.ContainsFunc(found, func(other *proxyrun.Service) bool { return s.Unit != "" && other.Unit == s.Unit }) {
			found = append(found, s)
		}
	}
	return found
}

func (p *plan) test(ctx context.Context) error {
	for _, s := range p.services {
		if err := s.Test(ctx); err != nil && !errors.Is(err, proxyrun.ErrNotInstalled) {
			return err
		}
	}
	return nil
}

// OpenSSL reads its configuration once in a process, so the master itself must be a new one.
func takeUpText(s *proxyrun.Service) string {
	switch {
	case s.ReplacesItself():
		return fmt.Sprintf("Start new processes of %s beside the old, which finish their connections", s)
	case s.Unit == "":
		return fmt.Sprintf("Leave %s to you: systemd does not run it, so restart it as you usually do", s)
	}
	return fmt.Sprintf("Restart %s, which ends its connections", s)
}

const byHand = "%s goes on as before until you restart it."

func (p *plan) takeUp(ctx context.Context) error {
	for _, s := range p.running() {
		was := *s // a failed restart forgets that it ran
		switch err := s.Replace(ctx); {
		case errors.Is(err, proxyrun.ErrByHand):
			p.note(byHand, s)
		case err != nil:
			p.touched = append(p.touched, &was)
			return err
		default:
			p.touched = append(p.touched, s)
		}
	}
	return nil
}

// lacksProvider is false if the service is not running, or we may not look.
func lacksProvider(s *proxyrun.Service) bool {
	loaded, known := rehearse.RunningProvider(s)
	return known && loaded == ""
}

// usesTLS is false for an Apache without mod_ssl, which loads no OpenSSL at all.
func usesTLS(c *proxyconf.Config) bool {
	return c.Program != proxyconf.Apache || slices.ContainsFunc(c.Directives.Named("LoadModule"), func(d proxyconf.Directive) bool { return d.Arg(1) == "ssl_module" })
}

// namedKeys returns the keys that a configuration can get only from the daemon, once each.
func namedKeys(c *proxyconf.Config) (names []string) {
	seen := map[string]bool{}
	for _, k := range c.Keys {
		if name := k.String(); k.InDaemon() && !seen[name] {
			seen[name], names = true, append(names, name)
		}
	}
	return names
}

// some names the first few.
func some(names []string) string {
	const most = 3
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
