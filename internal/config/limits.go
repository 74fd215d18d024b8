package config

// The limits of a configuration, which docs/configuration.md states. Together
// they bound the time and memory that any file can cost.
const (
	maxFile  = 64 << 20
	maxValue = 64 << 10 // bytes in one name or value

	maxKeys     = 200_000
	maxAccounts = 65_536 // in one list of users, of groups or of clients
	maxEntries  = 1024   // in any other list or mapping

	// The YAML library takes 200 bytes and a microsecond for a value, so it
	// gets less than the whole: see [skim].
	maxLibraryText   = 16 << 20
	maxLibraryValues = 600_000

	maxMergeDepth = 16

	maxErrors       = 50
	maxLikeWarnings = 5
	maxMessage      = 1000 // bytes
)

// A budget is how much a part of the file may stand for. Aliases can make a
// small file stand for an endless one, so each use of one is paid in full.
type budget struct {
	part          string
	values, bytes int
}

var (
	keysBudget  = budget{"the keys", 4_500_000, maxFile}
	otherBudget = budget{"the settings outside keys", 100_000, 2 << 20}
)

// longest returns how many entries the list at s may have.
func longest(s setting) int {
	if s == "keys" {
		return maxKeys
	}
	if name := s[len(s.parent()):]; name == ".users" || name == ".groups" || name == ".clients" {
		return maxAccounts
	}
	return maxEntries
}
