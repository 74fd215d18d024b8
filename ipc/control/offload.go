package control

import "strings"

// Offload is the part of [DaemonStatus] that says what libraries do not send.
type Offload struct {
	Offload string `json:"offload"` // always or when-faster
	Kept    []Kept `json:"kept"`
	// Advised counts the times that a library with work in hand was told what to keep.
	Advised uint64 `json:"advised"`
}

// Kept is work with PEM keys that programs do themselves under `offload: when-faster`.
type Kept struct {
	Keys      string `json:"keys"` // for people, such as P-256
	Algorithm string `json:"algorithm"`
	MinBits   int    `json:"min_bits"`
	MaxBits   int    `json:"max_bits"`
	IfTuned   bool   `json:"if_tuned"` // only by programs whose OpenSSL has tuned code for it
}

// SendKept says how to have the daemon do kept work after all.
const SendKept = "to send that work too, set P11ACCEL_OFFLOAD=rsa,ec for the program, or `offload: always`"

// Explanation says why a counter may stand still, or is empty if no work is kept.
func (o Offload) Explanation() string {
	var always, ifTuned, lists []string
	for _, k := range o.Kept {
		if k.IfTuned {
			ifTuned = append(ifTuned, k.Keys)
		} else {
			always = append(always, k.Keys)
		}
	}
	if always != nil {
		lists = append(lists, strings.Join(always, ", "))
	}
	if ifTuned != nil {
		lists = append(lists, "where their OpenSSL has tuned code, "+strings.Join(ifTuned, ", "))
	}
	if lists == nil {
		return ""
	}
	return "under `offload: when-faster`, programs use these PEM keys themselves, which is faster and moves no counter: " +
		strings.Join(lists, "; and ")
}
