package hsmtest

// A Switch changes how a [Card] behaves, at once and in every process that has
// it loaded. Zero is off, unless its comment says otherwise.
//
// An operation is a call that signs, verifies, encrypts, decrypts, digests or
// derives. Asking for a size or for random bytes is not one.
type Switch string

// The switches.
const (
	// Falling back to software: the work is done, and no counter moves.
	MaxRSABits       Switch = "max_rsa_bits"       // with larger keys
	MinBytes         Switch = "min_bytes"          // with shorter cipher and digest inputs
	AllSoftware      Switch = "all_software"       // always
	StoredInSoftware Switch = "stored_in_software" // with stored keys, but not with session keys

	NoPSS          Switch = "no_pss"
	NoRawRSA       Switch = "no_raw_rsa"
	NoPlainImport  Switch = "no_plain_import"  // private and secret keys can only be unwrapped
	NoImport       Switch = "no_import"        // nor can they be unwrapped
	NoSessionKeys  Switch = "no_session_keys"  // every object must be a stored one
	ObjectsAtStart Switch = "objects_at_start" // a process sees only what was there at its login, and what it makes
	OverwriteIV    Switch = "overwrite_iv"     // GCM encryption picks its own IV, and writes it over the caller's
	GCMParams      Switch = "gcm_params"       // the only CK_GCM_PARAMS taken; zero takes both
	BareECPoints   Switch = "bare_ec_points"   // CKA_EC_POINT comes without its OCTET STRING

	LatencyMicros Switch = "latency_us"   // added to each operation
	Engines       Switch = "engines"      // how many of a process's operations can spend that time at once
	KeygenMicros  Switch = "keygen_us"    // added to each key generation
	ReadMicros    Switch = "read_us"      // added to each C_GetAttributeValue
	MaxSessions   Switch = "max_sessions" // over all processes

	Removed   Switch = "removed"    // the slot is empty, and its sessions are gone
	Hang      Switch = "hang"       // every call on the token waits until this is zero again
	HangNext  Switch = "hang_next"  // this many operations wait for [Card.Release]
	CrashNext Switch = "crash_next" // this many operations kill their process
	CrashOn   Switch = "crash_on"   // every start of an operation with this mechanism aborts its process
	HangOn    Switch = "hang_on"    // every such start waits for [Card.Release], which also clears this
	WrongNext Switch = "wrong_next" // this many private-key results have a bit flipped
	LoseKeys  Switch = "lose_keys"  // an object that is to be stored is reported as made, and is not kept

	PINUnset    Switch = "pin_unset"    // as the [Metaslot] before `pktool setpin`: it says so, takes any PIN, and stays logged out
	PINLimit    Switch = "pin_limit"    // wrong PINs in a row that lock the token
	PINFailures Switch = "pin_failures" // how many there have been; one short of the limit is the final try

	Instances    Switch = "instances"     // 1 (the default) to 8 sets of counters, used in turn
	Jobs         Switch = "jobs"          // what one operation adds to its counter; 1 by default
	HideCounters Switch = "hide_counters" // the files vanish and the command fails
)

// The values of [GCMParams].
const (
	GCMWithIVBits = iota + 1
	GCMWithoutIVBits
)

// A Record is something that a [Card] has noted, over all processes.
// A [Switch] converted to a Record gives the switch's value.
type Record string

// The records.
const (
	Logins         Record = "logins"     // tried, except those for a single operation
	BadLogins      Record = "bad_logins" // refused as incorrect or locked
	Sessions       Record = "sessions"   // open now
	PeakSessions   Record = "peak_sessions"
	Overlaps       Record = "overlaps"        // calls on a session that was in another call
	SessionObjects Record = "session_objects" // alive now; see also [Store.StoredObjects]
	Operations     Record = "operations"      // completed, whether or not a counter moved
	Generated      Record = "generated"       // keys and pairs that have been made, before [KeygenMicros] is spent
	Hung           Record = "hung"            // calls that have been made to hang
	Struck         Record = "struck"          // calls that met [CrashOn] or [HangOn]
	Searches       Record = "searches"        // calls of C_FindObjectsInit
	AttributeReads Record = "attribute_reads" // calls of C_GetAttributeValue
)
