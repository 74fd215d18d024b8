package token

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/hsm/uri"
	"github.com/p11accel/p11accel/internal/plain"
)

// stragglerWait is how long a token that matches waits for the other slots,
// which might match too. One hung card must not keep its twin out of service.
const stragglerWait = 500 * time.Millisecond

// A slot is a slot with a token in it.
type slot struct {
	id   uint
	info pkcs11.TokenInfo
	uri  uri.URI // every token attribute; nil if the token is blank or unreadable
}

func (s slot) description() string {
	return plain.Text(fmt.Sprintf("%s %s, token %q", s.info.ManufacturerID, s.info.Model, s.info.Label))
}

func (s slot) identity() string { return strings.ToLower(s.info.ManufacturerID + " " + s.info.Model) }

// softwareTokens are the words by which tokens that compute on the host name their maker and model.
var softwareTokens = []string{
	"softhsm", "mozilla foundation nss", "kryoptic", "bouncyhsm", "gnome keyring", "p11-kit-trust",
	"ibm soft", "ibm corp. ibm softtok", // opencryptoki's, now and before
	"ibm sw tpm", // swtpm and IBM's own emulator, through tpm2-pkcs11
}

// software reports whether the token is known to compute on the host.
func (s slot) software() bool {
	identity := strings.Join(strings.Fields(strings.ReplaceAll(s.identity(), "\x00", " ")), " ")
	return slices.ContainsFunc(softwareTokens, func(words string) bool { return strings.Contains(identity, words) }) ||
		s.uri[uri.SlotDescription] == "Sun Crypto Softtoken" // its token's maker and model are the metaslot's too
}

// signsByDecrypting reports whether the module is tpm2-pkcs11, which pads most RSA signatures itself and
// has the TPM decrypt the block. A key that may not decrypt fails those, and then cannot be destroyed.
func (s slot) signsByDecrypting() bool {
	return s.uri[uri.LibraryManufacturer] == "tpm2-software.github.io"
}

// MaxIDSize is the size of a new key's id, on a token that keeps as much.
const MaxIDSize = 16

func (s slot) idSize() int {
	switch {
	case s.cloudKMS():
		return 0
	case strings.Contains(s.identity(), "yubihsm"): // its module cuts a longer one short, or spends an object on it
		return 2
	}
	return MaxIDSize
}

// name is the short URI that tells a token from others.
func (s slot) name() string {
	return s.uri.Only(uri.Model, uri.Manufacturer, uri.Serial, uri.Token).String()
}

func (m *Module) find(selector uri.URI, timeout time.Duration) (slot, error) {
	answers, silent, err := m.inquire()
	if err != nil {
		return slot{}, fmt.Errorf("module %q: %w", m.path, err)
	}
	var matches []slot
	var labels, names []string
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	for waiting := true; waiting && silent > 0; {
		select {
		case <-timer.C:
			waiting = false
		case s := <-answers:
			if silent--; s.uri == nil {
				continue
			}
			labels = append(labels, fmt.Sprintf("%q", s.info.Label))
			if selector.MayBeOn(s.uri) {
				matches, names = append(matches, s), append(names, s.name())
				timer.Reset(stragglerWait)
			}
		}
	}
	wanted := selector.String()
	if label, ok := selector[uri.Token]; ok && len(selector) == 1 {
		wanted = fmt.Sprintf("%q", label)
	}
	switch {
	case len(matches) == 1:
		return matches[0], nil
	case len(matches) > 1:
		return slot{}, op.ErrInvalid.Errorf("module %q has %d tokens that match %s; set token to one of %s", m.path, len(matches), wanted, list(names))
	case silent > 0:
		return slot{}, op.ErrUnknownKey.Errorf("module %q shows no token %s, and %d of its slots did not answer within %v", m.path, wanted, silent, timeout)
	}
	return slot{}, op.ErrUnknownKey.Errorf("module %q has no token %s; it has %s, as seen by %s", m.path, wanted, list(labels), thisUser())
}

// inquire asks every slot at once, and returns how many answers to expect.
func (m *Module) inquire() (<-chan slot, int, error) {
	defer m.watch.leave(m.watch.enter())
	library, err := m.api.GetInfo()
	if err != nil {
		return nil, 0, check("C_GetInfo", err)
	}
	ids, err := m.api.GetSlotList(true)
	if err != nil {
		return nil, 0, check("C_GetSlotList", err)
	}
	answers := make(chan slot, len(ids))
	m.inquiryMu.Lock()
	defer m.inquiryMu.Unlock()
	for _, id := range ids {
		if m.inquiries[id] == nil {
			go m.answer(id, library)
		}
		m.inquiries[id] = append(m.inquiries[id], answers)
	}
	return answers, len(ids), nil
}

// answer is not on the Watch: ending the worker for a stuck slot would take the module's other tokens too.
func (m *Module) answer(id uint, library pkcs11.Info) {
	s := m.readSlot(id, library)
	m.inquiryMu.Lock()
	defer m.inquiryMu.Unlock()
	for _, waiter := range m.inquiries[id] {
		waiter <- s
	}
	delete(m.inquiries, id)
}

func (m *Module) readSlot(id uint, library pkcs11.Info) slot {
	info, err := m.api.GetTokenInfo(id)
	for _, field := range []*string{&info.Label, &info.Model, &info.ManufacturerID, &info.SerialNumber} {
		*field = strings.TrimRight(*field, " \x00")
	}
	if err != nil || info.Label == "" && info.Flags&pkcs11.CKF_TOKEN_INITIALIZED == 0 {
		return slot{id: id}
	}
	reader, _ := m.api.GetSlotInfo(id) // without it, only the slot- attributes fail to match
	return slot{id: id, info: info, uri: uri.URI{
		uri.LibraryManufacturer: library.ManufacturerID,
		uri.LibraryDescription:  library.LibraryDescription,
		uri.LibraryVersion:      fmt.Sprintf("%d.%d", library.LibraryVersion.Major, library.LibraryVersion.Minor),
		uri.SlotManufacturer:    reader.ManufacturerID,
		uri.SlotDescription:     reader.SlotDescription,
		uri.Model:               info.Model,
		uri.Manufacturer:        info.ManufacturerID,
		uri.Serial:              info.SerialNumber,
		uri.Token:               info.Label,
	}}
}
