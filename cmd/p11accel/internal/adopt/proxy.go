package adopt

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyrun"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/rehearse"
)

// A proxy is a service that may use some of the files.
type proxy struct {
	service *proxyrun.Service
	config  *proxyconf.Config

	user  string
	stage rehearse.Stage
	ready bool  // it reads references, so it can be rehearsed
	fault error // what its own test says, if that fails
}

func (a *adoption) addProxy(s *proxyrun.Service) (*proxy, error) {
	c, err := s.Read()
	if err != nil {
		return nil, err
	}
	if len(c.Files) == 0 {
		return nil, fmt.Errorf("%s holds no configuration", c.Path)
	}
	a.proxies = append(a.proxies, &proxy{service: s, config: c})
	return a.proxies[len(a.proxies)-1], nil
}

// inService reports whether we know how the proxy starts. Otherwise it is only a configuration that someone is preparing.
func (p *proxy) inService() bool {
	return p.service.PID != 0 || p.service.Unit != "" || p.service.Packaged()
}

// among returns the items that the proxy uses.
func (p *proxy) among(items []*item) []*item {
	return slices.DeleteFunc(slices.Clone(items), func(it *item) bool {
		return !slices.ContainsFunc(it.uses, func(u use) bool { return u.proxy == p })
	})
}

// admit leaves out the files of a proxy that would not start with references.
func (a *adoption) admit() {
	for _, p := range a.proxies {
		items := p.among(a.pending())
		if len(items) == 0 {
			continue
		}
		if err := a.prepare(p); err != nil {
			for _, it := range items {
				it.fail("%v", err)
			}
		}
	}
}

func (a *adoption) prepare(p *proxy) (err error) {
	program := p.config.Program
	account, err := p.service.Account(p.config)
	if err == nil {
		p.stage, err = rehearse.For(p.service, p.config, a.Socket)
	}
	if p.user = account.Name; err != nil {
		return fmt.Errorf("%s: %w", p.config.Path, err)
	}
	outcome, err := p.stage.Run(a.ctx, nil)
	why := ""
	if err != nil {
		why = " (" + err.Error() + ")"
	}
	loaded, known := rehearse.RunningProvider(p.service)
	switch p.ready = outcome.Provider; {
	case !p.ready && p.inService():
		return fmt.Errorf("%s cannot read references yet%s: run `p11accel setup %s`, and then this again", p.service, why, program)
	case !p.ready:
		a.note("Started from this shell, %s could not read references%s, and would not start with %s. "+
			"Run `p11accel setup %[1]s` first, or start it with an OPENSSL_CONF that loads the provider.", program, why, p.config.Path)
	case known && loaded == "" && p.keepsMaster():
		return fmt.Errorf("%s was started without the provider: restart it, and then run this again", p.service)
	}
	return nil
}

// rehearse has each proxy's OpenSSL read what will replace the files, and sign as its workers.
func (a *adoption) rehearse() error {
	if len(a.pending()) == 0 {
		return nil
	}
	folder, err := os.MkdirTemp("", "p11accel-adopt")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	for _, p := range a.proxies {
		items := p.among(a.pending())
		if !p.ready || len(items) == 0 {
			continue
		}
		keys := make([]rehearse.Key, len(items))
		for i, it := range items {
			keys[i].File = filepath.Join(folder, strconv.Itoa(i))
			text := it.reference(nil)
			if it.ACME != "" {
				text = it.reference(&it.moves[0])
			}
			if err := os.WriteFile(keys[i].File, text, 0o600); err != nil {
				return err
			}
		}
		outcome, err := p.stage.Run(a.ctx, keys)
		for i, it := range items {
			switch {
			case err != nil:
				it.fail("%s could not be tried with a reference: %v", p.service, err)
			case outcome.Results[i].Failed == rehearse.Sign:
				it.fail("%s could not sign with a reference, as user %s: %s; `p11accel doctor %s` has the fix", p.service, p.user, outcome.Results[i].Reason, p.config.Path)
			case outcome.Results[i].Failed != "":
				it.fail("%s could not load a reference to it: %s", p.service, outcome.Results[i].Reason)
			}
		}
	}
	return nil
}

// test runs the proxy's own test, where we can do that as it would be started.
func (a *adoption) test(p *proxy) error {
	if !p.inService() || p.stage.Borrowed {
		return nil
	}
	service := *p.service
	service.Env = p.stage.Env()
	if err := service.Test(a.ctx); !errors.Is(err, proxyrun.ErrNotInstalled) {
		return err
	}
	return nil
}

// testBefore finds the proxies that are broken already, so that the references are not blamed.
func (a *adoption) testBefore() {
	for _, p := range a.proxies {
		if len(p.among(a.pending())) > 0 {
			p.fault = a.test(p)
		}
	}
}

// testAfter returns the fault of a proxy that passed before.
func (a *adoption) testAfter() error {
	for _, p := range a.proxies {
		if len(p.among(a.pending())) > 0 {
			before := p.fault
			if p.fault = a.test(p); p.fault != nil && before == nil {
				return p.fault
			}
		}
	}
	return nil
}

// reload has each running proxy take up its references, including those that a killed run left.
func (a *adoption) reload() error {
	changed := slices.DeleteFunc(slices.Clone(a.items), func(it *item) bool { return it.Status != Adopted && (it.Status != Already || !a.resumed) })
	finished := true
	for _, p := range a.proxies {
		if len(p.among(changed)) == 0 {
			continue
		}
		if !p.ready && a.prepare(p) == nil { // all that it has was adopted by the killed run
			p.fault = a.test(p)
		}
		switch {
		case p.fault != nil:
			a.problem("%s was not reloaded, since it fails its own test, as it did before: %v", p.service, p.fault)
			finished = false
		case p.service.PID == 0:
		case a.NoReload:
			a.note("%s holds its private keys until you reload it.", p.service)
		default:
			finished = a.renew(p) && finished
		}
	}
	if !finished || !exists(a.backup.path, unfinishedMark) {
		return nil
	}
	return os.Remove(filepath.Join(a.backup.path, unfinishedMark))
}

// keepsMaster reports whether all that we can do is reload, which leaves the master with its libraries and its memory.
// Whatever else supervises nginx or Apache would lose a new master.
func (p *proxy) keepsMaster() bool {
	return p.service.Unit == "" && (p.config.Program == proxyconf.Nginx || p.config.Program == proxyconf.Apache)
}

// renew gives a proxy new processes, since freed memory may still hold a key. It reports whether nothing went wrong.
func (a *adoption) renew(p *proxy) bool {
	renew, reloads := p.service.Replace, p.keepsMaster()
	// An nginx that has the provider is not worth a restart, which would drop its connections.
	if loaded, _ := rehearse.RunningProvider(p.service); loaded != "" && p.config.Program == proxyconf.Nginx && !p.service.ReplacesItself() {
		reloads = true
	}
	if reloads {
		renew = p.service.Reload
	}
	switch err := renew(a.ctx); {
	case errors.Is(err, proxyrun.ErrByHand):
		a.note("%v. Until then it holds its private keys.", err)
	case err != nil:
		a.problem("%v", err)
		return false
	default:
		if a.report.Reloaded = append(a.report.Reloaded, p.service.String()); reloads {
			a.note("Restart %s when you can: a reload may leave traces of the keys in its memory.", p.config.Program)
		}
	}
	return true
}
