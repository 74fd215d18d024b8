package meter

import (
	"fmt"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Family returns pid and its living descendants.
func Family(pid int) ([]int, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	children := map[int][]int{}
	for _, process := range all {
		if stat, err := process.Stat(); err == nil {
			children[stat.PPID] = append(children[stat.PPID], process.PID)
		}
	}
	family := []int{pid}
	for i := 0; i < len(family); i++ {
		family = append(family, children[family[i]]...)
	}
	return family, nil
}

// CPU returns the processor time that these processes have used, in user and
// kernel mode together. It fails if the first has gone, and leaves out any other.
func CPU(pids ...int) (time.Duration, error) {
	var total time.Duration
	for i, pid := range pids {
		// This is clock_getcpuclockid(3). /proc counts only in hundredths of a second.
		const schedulerClock = 2
		var used unix.Timespec
		if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &used); err != nil && i == 0 {
			return 0, fmt.Errorf("reading the processor time of process %d: %w", pid, err)
		}
		total += time.Duration(used.Nano())
	}
	return total, nil
}

// FamilyCPU returns the [CPU] time of pid's [Family].
func FamilyCPU(pid int) (time.Duration, error) {
	family, err := Family(pid)
	if err != nil {
		return 0, err
	}
	return CPU(family...)
}
