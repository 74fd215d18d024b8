package release

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

var (
	commandList = regexp.MustCompile(`(?m)^Available Commands:\n(?:  .*\n)+`)
	commandLine = regexp.MustCompile(`(?m)^  (\S+)`)
	flagLine    = regexp.MustCompile(`(?m)^  (?:(-\w),|   ) (--\S+)(?: (\S+))?  `)
)

// flagFacts reads every command's help.
func flagFacts(t *testing.T, caller, _ build) facts {
	f := facts{}
	var visit func(path ...string)
	visit = func(path ...string) {
		name := strings.Join(append([]string{"p11accel"}, path...), " ")
		f.add("%s", name)
		cmd := exec.Command(caller.binary, append(path, "--help")...)
		// The race detector would otherwise add a second to every command.
		cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
		help := output(t, cmd)
		for _, flag := range flagLine.FindAllStringSubmatch(help, -1) {
			short, long, value := flag[1], flag[2], flag[3]
			if value == "" || value == "count" {
				f.add("%s %s", name, long)
			} else {
				f.add("%s %s VALUE", name, long)
			}
			if short != "" {
				f.add("%s %s is %s", name, short, long)
			}
		}
		for _, command := range commandLine.FindAllStringSubmatch(commandList.FindString(help), -1) {
			visit(append(path, command[1])...)
		}
	}
	visit()
	return f
}
