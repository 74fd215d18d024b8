package config

import (
	"strconv"
	"strings"
)

// places knows the line of every setting that the file has. Keys may have
// millions of settings, so theirs are kept by key, without their full names.
type places struct {
	lines map[setting]int // outside the keys
	keys  [][]keyPlace
	// shapes numbers what follows keys[N], such as .allow.users[1].
	shapes map[setting]int32
	placed int // the line that was noted last
}

type keyPlace struct{ shape, line int32 }

// cutKey splits keys[N]REST.
func (s setting) cutKey() (key int, rest setting, ok bool) {
	tail, ok := strings.CutPrefix(string(s), "keys[")
	if !ok {
		return 0, "", false
	}
	digits, tail, _ := strings.Cut(tail, "]")
	key, err := strconv.Atoi(digits)
	return key, setting(tail), err == nil && key >= 0
}

// place notes a setting's line. Keys come in order, each before its settings.
func (p *places) place(s setting, line int) {
	p.placed = line
	key, rest, ok := s.cutKey()
	if !ok {
		p.lines[s] = line
		return
	}
	if key == len(p.keys) {
		like := 0
		if key > 0 {
			like = len(p.keys[key-1])
		}
		p.keys = append(p.keys, make([]keyPlace, 0, like))
	}
	shape, known := p.shapes[rest]
	if !known {
		shape = int32(len(p.shapes))
		p.shapes[rest] = shape
	}
	p.keys[key] = append(p.keys[key], keyPlace{shape, int32(line)})
}

// exactLine is zero for a setting that the file lacks.
func (p *places) exactLine(s setting) int {
	key, rest, ok := s.cutKey()
	if !ok {
		return p.lines[s]
	}
	if shape, known := p.shapes[rest]; known && key < len(p.keys) {
		for _, place := range p.keys[key] {
			if place.shape == shape {
				return int(place.line)
			}
		}
	}
	return 0
}

func (p *places) has(s setting) bool { return p.exactLine(s) != 0 }

// line places a setting that the file lacks at the entry that should hold it.
func (p *places) line(s setting) int {
	for s != "" && !p.has(s) {
		s = s.parent()
	}
	return p.exactLine(s)
}
