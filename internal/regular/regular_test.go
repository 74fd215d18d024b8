package regular

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"testing"
)

func TestOnlyRegularFilesWithinTheLimitAreRead(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := errors.Join(syscall.Mkfifo("pipe", 0o600), os.WriteFile("fits", []byte("1234"), 0o600), os.WriteFile("long", []byte("12345"), 0o600)); err != nil {
		t.Fatal(err)
	}
	if data, err := ReadFile("fits", 4); string(data) != "1234" || err != nil {
		t.Errorf("got %q, %v", data, err)
	}
	for _, path := range []string{"pipe", "long", ".", "/dev/zero", "missing"} {
		_, err := ReadFile(path, 4)
		if failure, ok := errors.AsType[*fs.PathError](err); !ok || failure.Path != path {
			t.Errorf("%s: %v", path, err)
		}
	}
}
