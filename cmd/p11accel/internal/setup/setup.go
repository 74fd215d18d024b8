// Package setup turns offload on for a distribution's nginx, HAProxy, Apache or
// stunnel, and off again. Start at [Do] and [Undo].
//
// A run makes a plan from the host as it is (openssl.go, access.go, haproxy.go),
// shows it, records it, writes it, has the proxy test it, and then has the running
// programs take it up. If a step fails, it carries out the plan's inverse.
package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyrun"
)

// Options say what to set up.
type Options struct {
	Program proxyconf.Program
	Socket  string // the daemon's
	DryRun  bool
	Out     io.Writer
}

// Do sets the program up. It changes only what is not yet as it should be.
func Do(ctx context.Context, o Options) error {
	p, unlock, err := begin(ctx, o)
	if err != nil {
		return err
	}
	defer unlock()
	binary := proxyrun.Binary(o.Program)
	for _, s := range p.services {
		binary = s.Binary
	}
	if binary == "" {
		return fmt.Errorf("%s is not installed: install the distribution's package of it first", o.Program)
	}
	if len(p.services) == 0 && o.Program != proxyconf.Stunnel {
		return fmt.Errorf("%s has no configuration where the distribution's package puts it: see proxies.md for setting it up by hand", o.Program)
	}
	configs, err := p.planAccess()
	if err != nil {
		return err
	}
	if err := p.planProvider(ctx, binary); err != nil {
		return err
	}
	check := func(ctx context.Context) error {
		for i, s := range p.services {
			switch s := proxyrun.Find(ctx, s.Program, s.Configs[0]); {
			case !usesTLS(configs[i]) || !lacksProvider(s):
			case s.Unit == "" && !s.ReplacesItself():
				p.note(byHand, s)
			default:
				return fmt.Errorf("%s is running without the provider: run `p11accel doctor %s` for the cause", s, s.Configs[0])
			}
		}
		return nil
	}
	if p.isEmpty() && !p.entry.Unfinished && check(ctx) == nil {
		p.say("%s is already set up, so there is nothing to change.", o.Program)
		p.finish()
		return nil
	}
	if p.show(); o.DryRun {
		p.finish()
		return nil
	}
	if err := p.carryOut(ctx, p.renewSockets, p.takeUp, check); err != nil {
		return err
	}
	if p.entry.Unfinished = false; p.entry.isEmpty() {
		delete(p.record.Proxies, o.Program)
	}
	if err := p.record.save(recordPath); err != nil {
		return err
	}
	p.say("%s is set up.", o.Program)
	for i, s := range p.services {
		if slices.ContainsFunc(configs[i].Keys, func(k proxyconf.Key) bool { return k.Form == proxyconf.File }) {
			p.note("To move its keys into the daemon: p11accel key adopt %s --backup /root/p11accel-originals", s.Configs[0])
		}
	}
	p.finish()
	return nil
}

func begin(ctx context.Context, o Options) (p *plan, unlock func(), err error) {
	if o.Socket, err = filepath.Abs(o.Socket); err != nil {
		return nil, nil, err
	}
	if unlock = func() {}; !o.DryRun {
		if os.Geteuid() != 0 {
			return nil, nil, errors.New("setup changes the host's configuration, so run it as root; --dry-run shows what it would change")
		}
		if unlock, err = lock(); err != nil {
			return nil, nil, err
		}
	}
	r, err := readRecord(recordPath)
	if err != nil {
		unlock()
		return nil, nil, err
	}
	if r.Proxies[o.Program] == nil {
		r.Proxies[o.Program] = new(entry)
	}
	return &plan{Options: o, record: r, entry: r.Proxies[o.Program], services: servicesOf(ctx, o.Program)}, unlock, nil
}

// planAccess returns the configuration of each service.
func (p *plan) planAccess() (configs []*proxyconf.Config, err error) {
	for _, s := range p.services {
		c, err := s.Read()
		if err != nil {
			return nil, err
		}
		configs = append(configs, c)
		p.shareMembership(c)
		// Its edit lies below HAProxy's other, whose place it therefore leaves as it is.
		if err := p.letIn(c); err != nil {
			return nil, err
		}
		if c.Program == proxyconf.HAProxy {
			if err := p.tuneHAProxy(c); err != nil {
				return nil, err
			}
		}
	}
	for _, m := range p.joins {
		p.entry.Members = add(p.entry.Members, m)
	}
	if len(p.services) == 0 {
		p.note("stunnel has no tunnel yet. Run this again once /etc/stunnel has one.")
	}
	if !isListening(p.Socket) {
		p.note("The daemon is not running, so nothing is offloaded yet. Start it with: systemctl enable --now p11accel")
	}
	return configs, nil
}

// planProvider covers a plain shell, and each service that has an OPENSSL_CONF of its own.
func (p *plan) planProvider(ctx context.Context, binary string) error {
	system, module, err := findOpenSSL(ctx)
	if err != nil {
		return err
	}
	if target, err := filepath.EvalSymlinks(binary); err == nil {
		binary = target
	}
	p.entry.Binary = filepath.Base(binary)
	paths := []string{system}
	for _, s := range p.services {
		if own := s.Getenv("OPENSSL_CONF"); own != "" && s.EnvFrom != "" {
			if !filepath.IsAbs(own) || !isRegular(own) {
				return fmt.Errorf("%s starts with OPENSSL_CONF=%s, which is not the whole path of a file: take that out of its environment", s, own)
			}
			paths = append(paths, own)
		}
	}
	for _, path := range paths {
		d, err := p.open(path)
		if err != nil {
			return err
		}
		if err := (provider{module, p.Socket}).enable(d, p.entry.Binary); err != nil {
			return err
		}
		if d.changes() {
			if err := tryOpenSSL(ctx, d, "default", id); err != nil {
				return err
			}
		}
		if d.hasBlock() {
			p.entry.OpenSSL = add(p.entry.OpenSSL, d.path)
		}
	}
	return nil
}

// carryOut makes the changes, has the proxy test them, and then takes the steps that
// running programs notice. It leaves the host as the plan has it, or as it was.
func (p *plan) carryOut(ctx context.Context, steps ...func(context.Context) error) error {
	before, err := readRecord(recordPath)
	if err != nil {
		return err
	}
	p.entry.Unfinished = true
	if err := p.record.save(recordPath); err != nil {
		return err
	}
	back := p.inverse()
	if err = p.write(ctx); err == nil {
		err = p.test(ctx)
	}
	back.restartsDaemon = back.restartsDaemon && err == nil
	for _, step := range steps {
		if err == nil {
			err = step(ctx)
		}
	}
	if err == nil {
		return nil
	}

	if failure := errors.Join(back.write(ctx), back.renewSockets(ctx)); failure != nil {
		return fmt.Errorf("%w\nPutting things back failed too: %w\nOnce that is mended, run `p11accel setup %s`, with or without --undo", err, failure, p.Program)
	}
	p.entry.removeEmptyFolders()
	err = errors.Join(fmt.Errorf("%w\nEverything was put back as it was", err), before.save(recordPath))
	if p.test(ctx) != nil {
		return fmt.Errorf("%w. The test fails without these changes too, so correct that first", err)
	}
	for _, s := range p.touched {
		err = errors.Join(err, s.Replace(ctx))
	}
	return err
}

func (p *plan) finish() {
	for _, note := range p.notes {
		p.say("%s", note)
	}
	if p.DryRun {
		p.say("This was a dry run. Nothing was changed.")
	}
}
