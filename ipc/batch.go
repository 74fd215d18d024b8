package ipc

import "github.com/p11accel/p11accel/engine/op"

// MaxBatch is the most operations in a [Batch].
const MaxBatch = 64

// Batch asks a worker to run several operations as one. None may use shared
// memory. A public socket refuses it. The reply is [Outcomes].
type Batch struct{ Operations []Operate }

// Type implements [Request].
func (*Batch) Type() Type { return TypeBatch }

func (m *Batch) size() int {
	size := 1
	for i := range m.Operations {
		size += BodySize(&m.Operations[i])
	}
	return size
}

func (m *Batch) encode(e encoder) encoder {
	e = e.u8(uint8(len(m.Operations)))
	for i := range m.Operations {
		e = m.Operations[i].encode(e)
	}
	return e
}

func (m *Batch) decode(d decoder) decoder {
	m.Operations = make([]Operate, d.batchCount())
	for i := range m.Operations {
		d = m.Operations[i].decode(d)
		d.bad = d.bad || m.Operations[i].Span.Shared
	}
	return d
}

// Outcomes answers [Batch], with one for each operation, in order.
type Outcomes struct{ Each []Outcome }

// An Outcome is a result, or if Status is set an error.
type Outcome struct {
	Status  op.Code
	Message string
	Result  op.Result
}

func (m *Outcomes) size() int {
	size := 1
	for _, o := range m.Each {
		size += 1 + 4 + len(o.Message) + bytesSize(o.Result.Output, o.Result.Tag)
	}
	return size
}

func (m *Outcomes) encode(e encoder) encoder {
	e = e.u8(uint8(len(m.Each)))
	for _, o := range m.Each {
		e = e.u8(uint8(o.Status)).text(o.Message).bytes(o.Result.Output).bytes(o.Result.Tag)
	}
	return e
}

func (m *Outcomes) decode(d decoder) decoder {
	m.Each = make([]Outcome, d.batchCount())
	for i := range m.Each {
		m.Each[i] = Outcome{Status: op.Code(d.u8()), Message: d.text(), Result: op.Result{Output: d.bytes(), Tag: d.bytes()}}
	}
	return d
}

func (d *decoder) batchCount() uint8 {
	n := d.u8()
	if n > MaxBatch {
		d.bad = true
		return 0
	}
	return n
}
