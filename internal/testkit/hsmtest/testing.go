package hsmtest

import (
	"os"
	"path/filepath"
	"testing"
)

// SoftHSM returns a token in a new store that lasts as long as the test.
// It does not change the environment: see [Store.Env].
func SoftHSM(t testing.TB, label string) *Token {
	t.Helper()
	store, err := NewStore(tempDir(t))
	check(t, err)
	token, err := store.NewToken(label)
	check(t, err)
	return token
}

// NSS returns a softokn database that lasts as long as the test.
func NSS(t testing.TB) *NSSToken {
	t.Helper()
	token, err := newNSS(tempDir(t))
	check(t, err)
	return token
}

// tempDir is t.TempDir without the test's name, which may hold punctuation that
// a module's configuration cannot.
func tempDir(t testing.TB) string {
	t.Helper()
	parent, err := os.MkdirTemp("", "hsmtest")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(parent)) })
	return filepath.Join(parent, "store")
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A TestCard is a [Card] whose methods fail the test instead of returning errors.
type TestCard struct {
	*Card
	t testing.TB
}

// Simulated returns a card in a new module that lasts as long as the test.
func Simulated(t testing.TB, label string, formats ...string) *TestCard {
	t.Helper()
	module, err := NewCardModule(tempDir(t))
	check(t, err)
	return addCard(t, module, label, formats)
}

func addCard(t testing.TB, module *CardModule, label string, formats []string) *TestCard {
	t.Helper()
	card, err := module.NewCard(label, formats...)
	check(t, err)
	t.Cleanup(func() { check(t, card.Release()) })
	return &TestCard{Card: card, t: t}
}

// Sibling returns another card in the same module.
func (c *TestCard) Sibling(label string, formats ...string) *TestCard {
	c.t.Helper()
	return addCard(c.t, c.module, label, formats)
}

// Set is [Card.Set].
func (c *TestCard) Set(s Switch, value int) {
	c.t.Helper()
	check(c.t, c.Card.Set(s, value))
}

// ActAs is [Card.ActAs].
func (c *TestCard) ActAs(p Product) {
	c.t.Helper()
	check(c.t, c.Card.ActAs(p))
}

// Get is [Card.Get].
func (c *TestCard) Get(r Record) int {
	c.t.Helper()
	value, err := c.Card.Get(r)
	check(c.t, err)
	return value
}

// DropSessions is [Card.DropSessions].
func (c *TestCard) DropSessions() {
	c.t.Helper()
	check(c.t, c.Card.DropSessions())
}

// Release is [Card.Release].
func (c *TestCard) Release() {
	c.t.Helper()
	check(c.t, c.Card.Release())
}

// AddTraffic is [Card.AddTraffic].
func (c *TestCard) AddTraffic(statistic string, jobs int) {
	c.t.Helper()
	check(c.t, c.Card.AddTraffic(statistic, jobs))
}

// ResetCounters is [Card.ResetCounters].
func (c *TestCard) ResetCounters() {
	c.t.Helper()
	check(c.t, c.Card.ResetCounters())
}
