package hosttest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// cgroups are a host's own folders in the hierarchies that systemd uses. Two hosts that
// shared them would stop each other's services.
type cgroups []string

// create makes them below this process's own.
func (c *cgroups) create() error {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return err
	}
	mounts := map[string][]string{"": {"/sys/fs/cgroup", "/sys/fs/cgroup/unified"}, "name=systemd": {"/sys/fs/cgroup/systemd"}}
	name := fmt.Sprintf("p11accel-host-%d-%d", os.Getpid(), time.Now().UnixNano())
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		for _, mount := range mounts[fields[1]] {
			parent := filepath.Join(mount, fields[2])
			if _, err := os.Stat(filepath.Join(parent, "cgroup.procs")); err != nil {
				continue
			}
			err := os.Mkdir(filepath.Join(parent, name), 0o755)
			if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
				return fmt.Errorf("%w: %w", ErrNoPrivilege, err)
			} else if err != nil {
				return err
			}
			*c = append(*c, filepath.Join(parent, name))
		}
	}
	if len(*c) == 0 {
		return fmt.Errorf("%w: none is mounted under /sys/fs/cgroup", ErrNoPrivilege)
	}
	return nil
}

// lists returns the files to which a process writes its id to join.
func (c cgroups) lists() (files []string) {
	for _, folder := range c {
		files = append(files, filepath.Join(folder, "cgroup.procs"))
	}
	return files
}

// remove waits for the last processes to leave.
func (c cgroups) remove() error {
	var folders []string
	for _, top := range c {
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				folders = append(folders, path)
			}
			return nil
		})
	}
	deadline := time.Now().Add(patience)
	for _, folder := range slices.Backward(folders) {
		err := syscall.Rmdir(folder)
		for ; errors.Is(err, syscall.EBUSY) && time.Now().Before(deadline); err = syscall.Rmdir(folder) {
			time.Sleep(20 * time.Millisecond)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("removing the cgroup %s: %w", folder, err)
		}
	}
	return nil
}
