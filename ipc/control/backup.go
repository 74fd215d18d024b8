package control

// The commands behind `key backup` and `key restore`, for root and the daemon's user.
// None returns a key: a backup is made by someone who can read the state folder itself.
const (
	ListState     Command[None, Inventory]       = "key inventory"
	RestoreKey    Command[SavedKey, Restoration] = "key restore"
	RestoreSecret Command[[]byte, bool]          = "key restore secret" // state.json; true if the daemon now has it
)

// An Inventory is the files from which a daemon's keys could be rebuilt.
type Inventory struct {
	Secret  string
	Records []RecordFile
	Files   []string // the configuration, and the keys and certificates that it names
	PINs    []string // which a backup leaves out
	// Elsewhere are the configured keys that a token or another host keeps.
	Elsewhere []string
}

// A RecordFile is a stored key's.
type RecordFile struct {
	Name, Path string
	OnToken    bool
}

// A SavedKey is a stored key from a backup.
type SavedKey struct {
	Name   string
	Record []byte
	Source Source
}

// A Restoration is the outcome of [RestoreKey].
type Restoration struct {
	Key
	Already bool // the name had that key, and was left as it is
}
