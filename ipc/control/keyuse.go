package control

import "time"

// ListKeyUse counts the operations of each named key that the caller may use, leaving out those that nobody has tried.
const ListKeyUse Command[None, []KeyUse] = "key use"

// KeyUse counts the operations with a named key since the daemon started.
type KeyUse struct {
	Name    string    `json:"name"`
	OK      uint64    `json:"ok"`
	Refused uint64    `json:"refused"` // by a rule or a limit
	Failed  uint64    `json:"failed"`
	Last    time.Time `json:"last_use,omitzero"` // the last that was OK
}
