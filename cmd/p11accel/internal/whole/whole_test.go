package whole

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAFileKeepsItsAccessAndItsLinks(t *testing.T) {
	t.Chdir(t.TempDir())
	want := Access{os.Geteuid(), os.Getegid(), 0o640}
	if want.UID == 0 {
		want.UID, want.GID = 12345, 23456
	}
	check(t, Write("file", []byte("old"), want))
	check(t, os.Symlink("file", "link"))
	hasAttributes := unix.Setxattr("file", "user.note", []byte("kept"), 0) == nil
	reader, err := os.Open("file")
	check(t, err)
	defer reader.Close()

	check(t, Write("link", []byte("new"), Mine(0o600)))
	info, err := os.Lstat("file")
	check(t, err)
	if content, _ := os.ReadFile("file"); string(content) != "new" || AccessOf(info) != want {
		t.Errorf("the file has %q and %+v", content, AccessOf(info))
	}
	text := make([]byte, 8)
	if n, _ := reader.Read(text); string(text[:n]) != "old" {
		t.Errorf("a reader that had begun got %q", text[:n])
	}
	if n, err := unix.Getxattr("file", "user.note", text); hasAttributes && (err != nil || string(text[:n]) != "kept") {
		t.Errorf("its attribute is lost: %v", err)
	}
	if left, _ := filepath.Glob(".p11accel*"); left != nil {
		t.Errorf("%q is left", left)
	}
}

func TestOnlyARegularFileIsReplaced(t *testing.T) {
	t.Chdir(t.TempDir())
	check(t, unix.Mkfifo("pipe", 0o600))
	check(t, os.Symlink("pipe", "link"))
	check(t, os.Symlink("nowhere", "dangling"))
	for _, path := range []string{"pipe", "link", "dangling", "."} {
		err := Write(path, []byte("new"), Mine(0o600))
		if info, missing := os.Lstat(path); err == nil || missing != nil || info.Mode().IsRegular() {
			t.Errorf("%s was replaced: %v", path, err)
		}
	}
}
