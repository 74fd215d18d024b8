package daemon

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"runtime"
	"strings"
)

// usableCores is how many cores the daemon can keep busy. At start, Go has set
// GOMAXPROCS from the CPU affinity and the cgroup's limit, but never below two for a limit.
func usableCores() int {
	if limitedToOneCore(os.DirFS("/")) {
		return 1
	}
	return min(runtime.GOMAXPROCS(0), runtime.NumCPU())
}

// limitedToOneCore looks at this process's cgroup and those above it, in either version.
func limitedToOneCore(root fs.FS) bool {
	read := func(names ...string) string {
		text, _ := fs.ReadFile(root, path.Join(names...)) // a file that is missing sets no limit
		return strings.TrimSpace(string(text))
	}
	for line := range strings.Lines(read("proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 || fields[1] != "" && !strings.Contains(","+fields[1]+",", ",cpu,") {
			continue
		}
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			folder := path.Join("sys/fs/cgroup", fields[1], group)
			limit := read(folder, "cpu.max") + " " + read(folder, "cpu.cfs_quota_us") + " " + read(folder, "cpu.cfs_period_us")
			var quota, period int
			if _, err := fmt.Sscan(limit, &quota, &period); err == nil && quota > 0 && quota <= period {
				return true
			}
			if group == "/" {
				break
			}
		}
	}
	return false
}
