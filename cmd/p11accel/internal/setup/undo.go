package setup

import (
	"context"
	"fmt"
	"os/user"
	"path/filepath"
	"slices"
)

// Undo takes out what [Do] added for the program and no other needs. It refuses while the program uses named keys.
func Undo(ctx context.Context, o Options) error {
	p, unlock, err := begin(ctx, o)
	if err != nil {
		return err
	}
	defer unlock()
	if p.entry.isEmpty() && !p.entry.Unfinished {
		p.say("setup has changed nothing for %s, so there is nothing to undo.", o.Program)
		return nil
	}
	if err := p.refuseToStrand(); err != nil {
		return err
	}
	if err := p.planUndo(ctx); err != nil {
		return err
	}
	if p.show(); o.DryRun {
		p.finish()
		return nil
	}
	// The old workers may use a socket until they end.
	if err := p.carryOut(ctx, p.takeUp, p.renewSockets); err != nil {
		return err
	}
	p.entry.removeEmptyFolders()
	delete(p.record.Proxies, o.Program)
	if err := p.record.save(recordPath); err != nil {
		return err
	}
	p.say("The setup of %s is undone.", o.Program)
	p.finish()
	return nil
}

func (p *plan) refuseToStrand() error {
	for _, s := range p.services {
		c, err := s.Read()
		if err != nil {
			return fmt.Errorf("cannot tell whether %s needs the daemon for its keys: %w", s, err)
		}
		if keys := namedKeys(c); len(keys) > 0 {
			return fmt.Errorf("nothing was changed, because %s could not start without keys that are in the daemon: %s\n"+
				"Give it ordinary key files first, such as the originals in the --backup folder of `p11accel key adopt`, and then undo", p.Program, some(keys))
		}
	}
	return nil
}

func (p *plan) planUndo(ctx context.Context) error {
	othersNeed := func(needs func(*entry) bool) bool {
		return p.record.anyNeeds(func(e *entry) bool { return e != p.entry && needs(e) })
	}
	for _, path := range p.entry.OpenSSL {
		d, err := p.open(path)
		if err != nil {
			return err
		}
		if othersNeed(func(e *entry) bool { return slices.Contains(e.OpenSSL, path) }) {
			disableFor(d, p.entry.Binary)
		} else if d.hasBlock() {
			for _, line := range disable(d) {
				p.note("Your line %q in %s is now a comment, since its section is gone.", line, path)
			}
			p.note("Programs that read %s can no longer use reference files.", path)
		}
		if d.changes() {
			if err := tryOpenSSL(ctx, d); err != nil {
				return err
			}
		}
	}
	for _, path := range p.entry.Files {
		if othersNeed(func(e *entry) bool { return slices.Contains(e.Files, path) }) {
			continue
		}
		d, err := p.open(path)
		if err != nil {
			return err
		}
		for _, line := range d.takeOut("") {
			p.note("Your line %q stays in %s.", line, path)
		}
		p.restartsDaemon = p.restartsDaemon || d.changes() && filepath.Dir(path) == unitFolder
	}
	for _, m := range p.entry.Members {
		if m.holds() && !othersNeed(func(e *entry) bool { return slices.Contains(e.Members, m) }) {
			p.leaves = append(p.leaves, m)
		}
	}
	return nil
}

func (m membership) holds() bool {
	account, err := user.Lookup(m.User)
	group, other := user.LookupGroup(m.Group)
	if err != nil || other != nil {
		return false
	}
	gids, _ := account.GroupIds() // what cannot be listed cannot be left either
	return slices.Contains(gids, group.Gid)
}
