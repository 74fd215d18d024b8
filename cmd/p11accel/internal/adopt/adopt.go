// Package adopt moves a site's private keys into the daemon, and leaves references in their place. Start at [Run].
//
// The stages run in this order, and a file that fails one is left out of the rest:
//
//	survey    find the files, and every proxy on the host that uses them
//	read      parse each, and work out what would stand in for it
//	admit     see that each proxy can read references
//	name      choose names, or find that the daemon has the key
//	save      copy the originals to the backup folder
//	store     import, and verify a signature
//	rehearse  sign through the library, as each proxy
//	replace   swap the files, test each proxy, and put them back if that fails
//	reload
//
// Nothing that a proxy reads changes before `replace`, and each file there changes
// in one step. So a kill leaves a proxy that starts, and another run finds what is left to do.
package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/named"
	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc/client"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

// Options say what to adopt.
type Options struct {
	Paths  []string // key files, folders, and proxies' configurations
	Backup string   // may be empty for a dry run
	DryRun bool

	Users, Groups  []string // who may use the keys, besides the proxies that do now
	Provider       string
	PassphraseFile string
	References     string // the folder for references to an ACME client's keys; empty for one beside the configuration
	NoReload       bool

	Socket string // as the operator named it, or empty
}

// A Status is what became of a file.
type Status string

// The statuses.
const (
	Adopted Status = "adopted"
	Planned Status = "planned" // in a dry run
	Already Status = "already"
	Skipped Status = "skipped" // it holds no key that could be adopted, which is no fault
	Failed  Status = "failed"
)

// A File is a row of the report.
type File struct {
	Path       string   `json:"path"`
	Status     Status   `json:"status"`
	Key        string   `json:"key,omitempty"`
	Type       string   `json:"type,omitempty"`
	Users      []string `json:"users,omitempty"`
	ACME       string   `json:"acme_client,omitempty"` // whose file it is, which stays as it was
	References []string `json:"references,omitempty"`  // those that are not at Path
	Original   string   `json:"original,omitempty"`    // the copy in the backup folder
	Problem    string   `json:"problem,omitempty"`
}

// A Report is the outcome of a run.
type Report struct {
	Files    []File   `json:"files"`
	Edited   []string `json:"edited,omitempty"` // configuration files
	Reloaded []string `json:"reloaded,omitempty"`
	Backup   string   `json:"backup,omitempty"`   // set if it holds private keys
	Notes    []string `json:"notes,omitempty"`    // what the operator has yet to do, or should know
	Problems []string `json:"problems,omitempty"` // those of no one file
}

// Failed reports whether anything that was asked for is not done.
func (r Report) Failed() bool {
	return len(r.Problems) > 0 || slices.ContainsFunc(r.Files, func(f File) bool { return f.Status == Failed })
}

// An item is one file with a key, however many links and lines lead to it. Its Status is empty while it is under way.
type item struct {
	File
	real  string   // Path without links
	given []string // how the command line led to it, other than through a configuration
	uses  []use

	text         []byte // as it was read
	inode        [2]uint64
	links        int // hard ones
	key          op.Key
	spki         []byte
	certificates keyfile.Certificates
	source       control.Source
	renewed      bool // an ACME client renews the source
	moves        []move
	version      bool   // it is the next version of the key that the file stood for
	heirTo       string // or else it is a new key, with this one's rules
	anyUser      bool   // may use its key
	imported     bool   // by this run
	replaced     bool   // some file may refer to its key now
}

func (it *item) fail(format string, args ...any) {
	it.Status, it.Problem = Failed, fmt.Sprintf(format, args...)
}

// An adoption is one run.
type adoption struct {
	Options
	ctx    context.Context
	keys   named.Keys
	signer *client.Client
	report Report

	items      []*item
	byReal     map[string]*item
	proxies    []*proxy
	held       []control.Key // the daemon's keys when the run began
	paths      map[string]control.Paths
	lineages   func() []lineage
	former     map[string][]control.Key // see formerKeys
	namesInUse func() map[string]bool
	backup     *backup
	resumed    bool // an earlier run with this backup folder was cut short
}

// Run adopts what it can. An error means that it could not go on; the report says what was done by then.
func Run(ctx context.Context, l *link.Link, signer *client.Client, o Options) (report Report, err error) {
	a := &adoption{Options: o, ctx: ctx, keys: named.Keys{Link: l}, signer: signer, byReal: map[string]*item{}, lineages: sync.OnceValue(findLineages)}
	a.namesInUse = sync.OnceValue(a.findNamesInUse)
	err = a.run()
	if a.backup != nil {
		a.backup.close()
	}
	a.report.Files = []File{}
	for _, it := range a.items {
		if it.Status == "" {
			it.fail("the command stopped before this file was replaced")
		}
		a.report.Files = append(a.report.Files, it.File)
		it.key.Wipe()
		clear(it.text)
	}
	return a.report, err
}

func (a *adoption) run() (err error) {
	if a.paths, err = control.KeyPaths.Call(a.ctx, a.keys.Link, control.None{}); errors.Is(err, op.ErrUnsupported) {
		return errors.New("the daemon is older than this command: restart it with `systemctl restart p11accel`")
	} else if err != nil {
		return err
	}
	if a.held, err = control.ListKeys.Call(a.ctx, a.keys.Link, control.None{}); err != nil {
		return err
	}
	a.former = a.formerKeys()
	if err := a.checkProvider(); err != nil {
		return err
	}
	if err := a.survey(); err != nil {
		return err
	}
	for _, it := range a.pending() {
		a.read(it)
	}
	a.admit()
	a.name()
	if a.DryRun {
		err := cmp.Or(a.revisit(), a.store())
		a.finish(Planned)
		return err
	}
	if a.backup, err = openBackup(a.Backup); err != nil {
		return err
	}
	defer a.dropUnused()
	for _, stage := range []func() error{a.save, a.revisit, a.store, a.rehearse, a.replace} {
		if err := stage(); err != nil {
			return err
		}
	}
	a.disown()
	a.finish(Adopted)
	return a.reload()
}

func (a *adoption) checkProvider() error {
	if a.Provider == "" {
		return nil
	}
	status, err := control.Status.Call(a.ctx, a.keys.Link, control.None{})
	var names []string
	for _, p := range status.Providers {
		names = append(names, p.Name)
	}
	if err == nil && !slices.Contains(names, a.Provider) {
		return fmt.Errorf("--provider: no provider named %q: the providers are %s", a.Provider, strings.Join(names, ", "))
	}
	return err
}

func (a *adoption) pending() []*item {
	return slices.DeleteFunc(slices.Clone(a.items), func(it *item) bool { return it.Status != "" })
}

func (a *adoption) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(a.report.Notes, text) {
		a.report.Notes = append(a.report.Notes, text)
	}
}

func (a *adoption) problem(format string, args ...any) {
	a.report.Problems = append(a.report.Problems, fmt.Sprintf(format, args...))
}

const anyUserNote = "Any user who can open the daemon's socket may use the keys that list no users. To narrow that, run `p11accel key set NAME --allow-user USER`."

// finish gives the items that came through their status, and says what is left for the operator.
func (a *adoption) finish(status Status) {
	done := a.pending()
	a.noteHardLinks(done)
	for _, it := range done {
		it.Status = status
		for _, m := range it.moves {
			if !slices.Contains(it.References, m.path) {
				it.References = append(it.References, m.path)
			}
			if m.edit != nil && !slices.Contains(a.report.Edited, m.edit.Place.File) {
				a.report.Edited = append(a.report.Edited, m.edit.Place.File)
			}
		}
		a.noteSuccession(it)
		if it.renewed {
			a.noteHook(it)
		}
		if len(it.uses) == 0 {
			a.note("No proxy that is running or installed here names some of these files. Whatever reads them needs the provider, " +
				"which `p11accel setup PROXY` turns on, and then a reload.")
		}
		if it.anyUser {
			a.note(anyUserNote)
		}
	}
}
