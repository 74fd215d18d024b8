package plain

import (
	"regexp"
	"strings"
)

var shellSafe = regexp.MustCompile(`^[\w/.@%+=:,-]+$`)

// Shell returns s as one word of a command that an operator may paste.
func Shell(s string) string {
	if shellSafe.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
