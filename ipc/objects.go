package ipc

import "github.com/p11accel/p11accel/engine/op"

// The PKCS#11 module's two commands. They travel in a [Control], but in this
// package's encoding, since the C libraries have no JSON.
const (
	ChangeObjects = "objects change" // takes an [ObjectChange], and returns nothing
	ListLabels    = "objects labels" // takes nothing, and returns a [LabelList]
)

// An ObjectAction is what an [ObjectChange] does.
type ObjectAction uint8

// The actions.
const (
	AddKey          ObjectAction = iota + 1 // generates Key if it has no private parts
	Relabel                                 // changes the labels that are not empty
	AddCertificate                          // finds the key by Certificate, and among equals by the labels
	DropCertificate                         // with its issuers
)

// Labels are what a key is called in PKCS#11. An empty one has its usual value.
type Labels struct {
	Name             string
	ObjectID         []byte
	CertificateLabel []byte
}

// An ObjectChange adds or changes a named key.
type ObjectChange struct {
	Action ObjectAction
	Labels
	KeyID       []byte // of the version that is meant, to relabel it or drop its certificate
	Certificate []byte
	Uses        op.Uses
	Key         op.Key
}

func (m *ObjectChange) encode(e encoder) encoder {
	e = e.u8(uint8(m.Action)).text(m.Name).bytes(m.KeyID).bytes(m.ObjectID).bytes(m.CertificateLabel)
	return e.bytes(m.Certificate).u8(uint8(m.Uses)).key(&m.Key)
}

func (m *ObjectChange) decode(d decoder) decoder {
	*m = ObjectChange{Action: ObjectAction(d.u8()), Labels: Labels{Name: d.text()}, KeyID: d.bytes()}
	m.ObjectID, m.CertificateLabel, m.Certificate = d.bytes(), d.bytes(), d.bytes()
	m.Uses, m.Key = op.Uses(d.u8()), d.key()
	return d
}

// A LabelList has a row for each key that was made or certified through PKCS#11, in the order of their names.
type LabelList []Labels

// Encode returns the list as the result of [ListLabels].
func (l LabelList) Encode() []byte {
	e := encoder(nil).u32(uint32(len(l)))
	for _, row := range l {
		e = e.text(row.Name).bytes(row.ObjectID).bytes(row.CertificateLabel)
	}
	return e
}
