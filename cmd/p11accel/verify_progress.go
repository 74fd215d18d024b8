package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/kstat"
)

// loggedProgress is how often a slow probe gets a line where there is no terminal.
const loggedProgress = 5 * time.Second

// A progressLine says what verify is waiting for. Off a terminal it speaks only of slow probes.
type progressLine struct {
	w        io.Writer
	terminal bool
	last     time.Time
}

func newProgressLine(w io.Writer) *progressLine {
	file, ok := w.(*os.File)
	return &progressLine{w: w, terminal: ok && term.IsTerminal(int(file.Fd())), last: time.Now()}
}

func (l *progressLine) show(what string, p kstat.Progress) {
	if p.Slow {
		what += ": " + p.String()
	}
	if l.terminal {
		l.erase()
		fmt.Fprint(l.w, plain.Text(what))
	} else if p.Slow && time.Since(l.last) >= loggedProgress {
		l.last = time.Now()
		fmt.Fprintln(l.w, plain.Text(what))
	}
}

func (l *progressLine) erase() {
	if l.terminal {
		fmt.Fprint(l.w, "\r\x1b[K")
	}
}
