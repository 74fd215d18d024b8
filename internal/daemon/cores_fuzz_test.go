package daemon

import (
	"strings"
	"testing"
	"testing/fstest"
)

func FuzzCgroupFiles(f *testing.F) {
	f.Add("0::/a/b\n", "50000 100000\n")
	f.Add("4:cpu,cpuacct:/../a\n0::/\n", "max 100000\n")
	f.Fuzz(func(t *testing.T, groups, limit string) {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(groups)}}
		if limitedToOneCore(root) {
			t.Error("limited with no file that sets a limit")
		}
		root["sys/fs/cgroup/cpu.max"] = &fstest.MapFile{Data: []byte(limit)}
		if limitedToOneCore(root) && (strings.HasPrefix(limit, "max") || !strings.ContainsAny(limit, "123456789abcdefABCDEF")) {
			t.Errorf("%q was taken for a limit", limit)
		}
		root["proc/self/cgroup"].Data = []byte(groups + "\n0::/a\n")
		root["sys/fs/cgroup/cpu.max"].Data = []byte("1 1")
		if !limitedToOneCore(root) {
			t.Error("other lines hid the limit")
		}
	})
}
