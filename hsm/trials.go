package hsm

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/hsm/token"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/worker"
)

// maxRemembered bounds what a worker's journal can add to each part of a trialMemory.
const maxRemembered = 1024

// A trialMemory learns from a provider's workers which trials end them, so that no later worker repeats one.
type trialMemory struct {
	provider string
	log      hclog.Logger

	mu          sync.Mutex
	watched     map[control.Transport]string // the token that each worker was given
	passed      map[token.Trial]bool
	strikes     map[token.Trial]int // workers in a row that have ended in it
	precautions token.Precautions
	lessons     int // how often a worker's end has changed the two above
}

func newTrialMemory(provider string, log hclog.Logger) *trialMemory {
	return &trialMemory{provider: provider, log: log,
		watched: map[control.Transport]string{}, passed: map[token.Trial]bool{}, strikes: map[token.Trial]int{}}
}

// watch notes a worker that is about to run trials on the token with this name.
func (m *trialMemory) watch(w control.Transport, tokenName string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watched[w] = tokenName
}

// survey has run start a worker's trials. If one of them ends the worker, the error is worker.ErrTryAgain.
func (m *trialMemory) survey(run func(token.Precautions) error) error {
	precautions, before := m.learn()
	err := run(precautions)
	if err == nil {
		return nil
	}
	if _, after := m.learn(); after > before && after < maxRemembered {
		return fmt.Errorf("%w; %w", err, worker.ErrTryAgain)
	}
	return err
}

// learn reads the journal of every worker, and lets go of those that have ended.
func (m *trialMemory) learn() (_ token.Precautions, lessons int) {
	m.mu.Lock()
	watched := maps.Clone(m.watched)
	m.mu.Unlock()
	for w, tokenName := range watched {
		journal, ending := worker.ReadNotes(w) // which may wait for an exit
		m.mu.Lock()
		if _, unread := m.watched[w]; unread {
			m.judge(token.ReadJournal(journal, tokenName), ending)
		}
		if ending != worker.Running {
			delete(m.watched, w)
		}
		m.mu.Unlock()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return token.Precautions{Withheld: slices.Clone(m.precautions.Withheld), Singly: m.precautions.Singly}, m.lessons
}

func (m *trialMemory) judge(notes []token.Note, ending worker.Ending) {
	var suspects []token.Trial
	for _, n := range notes {
		switch {
		case n.Passed && len(m.passed) < maxRemembered:
			m.passed[n.Trial], m.passed[token.Trial{What: n.What}] = true, true
			delete(m.strikes, n.Trial)
		case n.Running && !n.Passed:
			suspects = append(suspects, n.Trial)
		}
	}
	if ending == worker.Running || ending == worker.Dismissed || len(suspects) == 0 || m.lessons >= maxRemembered {
		return
	}
	if slices.ContainsFunc(suspects, func(t token.Trial) bool { return t.What != suspects[0].What }) {
		if !m.precautions.Singly {
			m.precautions.Singly = true
			m.lessons++
		}
		return
	}
	m.blame(suspects[0], ending)
}

// blame withholds the one trial that was running when a worker ended, unless
// the device as a whole, or something outside it, is the likelier cause.
func (m *trialMemory) blame(trial token.Trial, ending worker.Ending) {
	allowed := 0
	switch {
	case m.passed[trial] && ending == worker.Hung:
		return
	case m.passed[trial]:
		allowed = 2
	case ending == worker.Killed:
		allowed = 1
	}
	m.lessons++
	if m.strikes[trial]++; m.strikes[trial] <= allowed {
		return
	}
	if whole := (token.Trial{What: trial.What}); !m.passed[whole] {
		trial = whole
	}
	if slices.ContainsFunc(m.precautions.Withheld, func(w token.Withheld) bool { return w.Trial == trial }) {
		return
	}
	how := "crashed the module"
	if ending == worker.Hung {
		how = "stayed in the module for longer than hang_timeout"
	}
	reason := fmt.Sprintf("a trial of %s %s, so it is left out; `p11accel provider retry %s` tries it again", trial, how, m.provider)
	m.precautions.Withheld = append(m.precautions.Withheld, token.Withheld{Trial: trial, Reason: reason})
	m.log.Warn("a trial ended the worker, and is not repeated", "trial", trial.String(), "reason", "it "+how)
}

// forget lets every trial run again, and reports whether any was withheld.
func (m *trialMemory) forget() bool {
	m.learn()
	m.mu.Lock()
	defer m.mu.Unlock()
	withheld := len(m.precautions.Withheld) > 0
	m.precautions.Withheld, m.lessons = nil, 0
	clear(m.strikes)
	return withheld
}

func (m *trialMemory) warnings() (warnings []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, w := range m.precautions.Withheld {
		warnings = append(warnings, w.Reason)
	}
	return warnings
}
