package hsmtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// A CardModule is a PKCS#11 module of simulated cards: SoftHSM behind a layer
// that publishes counters as a device's driver does, and misbehaves to order.
// Its tokens give "p11accel" as their maker and "simulated card" as their model,
// until [Card.ActAs] gives them another's.
// It needs nothing from the environment, and a process may load several.
type CardModule struct {
	store *Store
	cards int
}

// A Card is one token of a [CardModule].
type Card struct {
	*Token
	module *CardModule
	dir    string
}

// NewCardModule makes a module with no cards in dir, which is created if it is
// missing. The first use on a machine compiles it.
func NewCardModule(dir string) (*CardModule, error) {
	store, err := NewStore(dir)
	if err != nil {
		return nil, err
	}
	built, err := compileCard(store.Dir)
	if err != nil {
		return nil, err
	}
	// Another process writes the copies: a program written by this one could
	// be open in a child that it is forking, and so refuse to start.
	for from, to := range map[string]string{
		filepath.Join(built, moduleName):  moduleName,
		filepath.Join(built, controlName): controlName,
		store.softHSM:                     "backend.so",
	} {
		if _, err := output(exec.Command("install", "-m", "0755", from, filepath.Join(store.Dir, to))); err != nil {
			return nil, err
		}
	}
	store.Module = filepath.Join(store.Dir, moduleName)
	return &CardModule{store: store}, nil
}

// NewCard adds a card that keeps counter files in the given formats. A format
// is the name of a profile, or "qat-intel" for the layout of Intel's own
// driver; "custom" has a `label: number` row for every tally's name.
// A module that is already initialised does not see the card.
func (m *CardModule) NewCard(label string, formats ...string) (*Card, error) {
	token, err := m.store.NewToken(label)
	if err != nil {
		return nil, err
	}
	c := &Card{Token: token, module: m, dir: filepath.Join(m.store.Dir, fmt.Sprint("card", m.cards))}
	if err := os.Mkdir(c.dir, 0o755); err != nil {
		return nil, err
	}
	if err := c.do(append([]string{"create", label}, formats...)...); err != nil {
		os.RemoveAll(c.dir)
		return nil, err
	}
	m.cards++
	return c, nil
}

// CounterPath returns the file for one of the card's formats. For a format
// with a file for each instance, it returns a glob.
func (c *Card) CounterPath(format string) string {
	switch format {
	case "nitrox-sdk", "qat", "qat-intel", "ccp", "zcrypt", "caam", "octeon":
		return filepath.Join(c.dir, format+".*")
	}
	return filepath.Join(c.dir, format+".0")
}

// CounterCommand returns a command that prints the counters in any format.
func (c *Card) CounterCommand(format string) []string { return c.Command("show", format) }

// Command returns the argument list that controls the card from a script,
// as in Command("set", "hang", "1").
func (c *Card) Command(args ...string) []string {
	return append([]string{filepath.Join(c.Dir, controlName), c.dir}, args...)
}

// Set sets a switch.
func (c *Card) Set(s Switch, value int) error { return c.do("set", string(s), strconv.Itoa(value)) }

// Get reads a record.
func (c *Card) Get(r Record) (int, error) {
	text, err := c.ask("get", string(r))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(text))
}

// DropSessions acts as a reset of the device: sessions, logins and session
// objects are lost, and old object handles may come to name other objects.
func (c *Card) DropSessions() error { return c.do("drop") }

// Release ends every hang.
func (c *Card) Release() error { return c.do("release") }

// AddTraffic adds another user's jobs to a counter, such as "rsaprivate".
func (c *Card) AddTraffic(statistic string, jobs int) error {
	return c.do("traffic", statistic, strconv.Itoa(jobs))
}

// ResetCounters starts the counters from zero, as reloading a driver does.
func (c *Card) ResetCounters() error { return c.do("reset") }

func (c *Card) do(args ...string) error {
	_, err := c.ask(args...)
	return err
}

func (c *Card) ask(args ...string) (string, error) {
	command := c.Command(args...)
	return output(exec.Command(command[0], command[1:]...))
}
