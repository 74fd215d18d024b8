package startnote

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// begin uses a plain file for the socket, since only its mode and age matter.
func begin(t *testing.T, mode os.FileMode) (socket string, a *Attempt) {
	socket = t.TempDir() + "/s"
	check(t, errors.Join(os.WriteFile(socket, nil, mode), os.Chmod(socket, mode)))
	a, err := Begin(socket, "/c.yaml")
	check(t, err)
	return socket, a
}

func TestAKillIsAFailure(t *testing.T) {
	socket, a := begin(t, 0o660)
	if note, err := Read(socket); err != nil || !note.Starting || note.Failure != "" || note.ConfigFile != "/c.yaml" {
		t.Errorf("while starting: %+v, %v", note, err)
	}
	check(t, a.locked.Close())
	if note, err := Read(socket); err != nil || note.Starting || note.Failure != cutShort {
		t.Errorf("after a kill: %+v, %v", note, err)
	}
}

func TestOnlyThoseWhoMayConnectMayRead(t *testing.T) {
	for mode, want := range map[os.FileMode]os.FileMode{0o600: 0o600, 0o644: 0o600, 0o660: 0o640, 0o666: 0o644} {
		socket, a := begin(t, mode)
		check(t, a.End(errors.New("no")))
		info, err := os.Stat(Folder(socket) + "/" + fileName)
		check(t, err)
		if info.Mode() != want {
			t.Errorf("a socket of %o has a note of %o", mode, info.Mode())
		}
	}
}

func TestALongFailureIsCutAndAnOldOneIgnored(t *testing.T) {
	socket, a := begin(t, 0o660)
	check(t, a.End(errors.New(strings.Repeat("\x01", 1<<20))))
	if note, err := Read(socket); err != nil || len(note.Failure) != maxFailure+len("...") {
		t.Errorf("%d bytes, %v", len(note.Failure), err)
	}
	check(t, os.Chtimes(socket, time.Time{}, time.Now().Add(time.Minute)))
	if _, err := Read(socket); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a newer socket got %v", err)
	}
}

func TestALinkIsNotTakenForTheFolder(t *testing.T) {
	socket := t.TempDir() + "/s"
	check(t, errors.Join(os.WriteFile(socket, nil, 0o600), os.Symlink(t.TempDir(), Folder(socket))))
	if _, err := Begin(socket, ""); err == nil {
		t.Error("it wrote through the link")
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`{"pid":7,"began":"2030-01-01T00:00:00Z","failure":"no","ended":true}`, false)
	f.Add(`{}`, true)
	f.Fuzz(func(t *testing.T, text string, locked bool) {
		note, err := parse(strings.NewReader(text), locked)
		if err == nil && (note.Starting && !locked || !note.Starting && note.Failure == "") {
			t.Errorf("%+v", note)
		}
	})
}
