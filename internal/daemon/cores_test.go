package daemon

import (
	"testing"
	"testing/fstest"
)

func TestACgroupLimitOfOneCoreIsSeen(t *testing.T) {
	const v1, v2 = "5:memory:/\n4:cpu,cpuacct:/a/b\n", "0::/a/b\n"
	for _, c := range []struct {
		cgroup string
		files  map[string]string
		want   bool
	}{
		{v2, nil, false},
		{v2, map[string]string{"a/b/cpu.max": "max 100000\n"}, false},
		{v2, map[string]string{"a/b/cpu.max": "150000 100000\n"}, false},
		{v2, map[string]string{"a/b/cpu.max": "max 100000\n", "a/cpu.max": "50000 100000\n"}, true},
		{v1, map[string]string{"cpu,cpuacct/cpu.cfs_quota_us": "-1\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}, false},
		{v1, map[string]string{"cpu,cpuacct/cpu.cfs_quota_us": "100000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}, true},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.cgroup)}}
		for name, text := range c.files {
			root["sys/fs/cgroup/"+name] = &fstest.MapFile{Data: []byte(text)}
		}
		if limitedToOneCore(root) != c.want {
			t.Errorf("%v: want %v", c.files, c.want)
		}
	}
}
