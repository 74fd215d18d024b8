package ipc

import "github.com/p11accel/p11accel/engine/op"

// BodySize is how many bytes [AppendFrame] adds after m's header. A buffer
// that holds secrets makes room for them first, because one that append moves
// leaves behind a copy that nobody can wipe.
//
// A message that may hold a secret needs a case here. Others may be encoded to
// be measured.
func BodySize(m Message) int {
	switch m := m.(type) {
	case *Operate:
		return 4 + 4 + paramsSize(&m.Request) + payloadSize(m.Request.Input, &m.Span)
	case *Update:
		return 4 + 4 + 1 + payloadSize(m.Input, &m.Span)
	case *Output:
		return 4 + bytesSize(m.Result.Output, m.Result.Tag)
	case *Batch:
		return m.size()
	case *Outcomes:
		return m.size()
	case *OpenStream:
		return 4 + paramsSize(&m.Request)
	case *LoadKey:
		return keySize(&m.Key) + bytesSize(m.Key.Private...)
	case *MakePair:
		return 5
	case *Pair:
		return BodySize(&m.LoadKey)
	case *Control:
		return 4 + len(m.Command) + bytesSize(m.JSON)
	case *Worker:
		return BodySize(&m.Control)
	case *Document:
		return bytesSize(m.JSON)
	case *OpenKey:
		return 4 + len(m.Name) + bytesSize(m.ID)
	case *OpenedKey:
		return 4 + keyInfoSize(&m.Info)
	case *KeyList:
		size := 4
		for i := range m.Keys {
			size += keyInfoSize(&m.Keys[i])
		}
		return size
	case *Handle, *Release, *CopyStream, *ShareMemory:
		return 4
	case *Fallbacks:
		return 1 + 1 + 4
	}
	return len(m.encode(nil))
}

func bytesSize(fields ...[]byte) (size int) {
	for _, field := range fields {
		size += 4 + len(field)
	}
	return size
}

// keySize leaves out the private parts, but not their count.
func keySize(k *op.Key) int { return 1 + 4 + 1 + bytesSize(k.Public...) + 1 }

func keyInfoSize(k *op.KeyInfo) int {
	return 4 + len(k.Name) + 1 + keySize(&k.Key) + bytesSize(k.ID, k.SPKI) + 4 + chainSize(k)
}

func chainSize(k *op.KeyInfo) int {
	size := len(k.Certificate)
	for _, issuer := range issuers(k) {
		size += len(issuer)
	}
	return size
}

func paramsSize(r *op.Request) int { return 5 + 4 + bytesSize(r.Extra, r.IV, r.Secret, r.Tag) }

func payloadSize(input []byte, s *Span) int {
	if s.Shared {
		return 1 + 4*4
	}
	return 1 + bytesSize(input)
}
