package setup

import (
	"slices"
	"strings"
)

// All that setup writes in a file stands in blocks between these comments, which
// each of the programs ignores. The package's postremove script knows them too.
const (
	beginMark = "# Begin: added by `p11accel setup`, and taken out by its --undo."
	endMark   = "# End: added by `p11accel setup`."
	// wasMark keeps a line that the next one replaces.
	wasMark = "# was:"
)

// written is what the record keeps of a file, to tell setup's lines from those that the operator adds among them.
type written struct {
	Lines   []string `json:"lines"` // without the blanks around them
	Created bool     `json:"created,omitempty"`
	Newline bool     `json:"newline,omitempty"` // the last line had no end
}

// A draft is a file as it is, and as it is to be.
type draft struct {
	path          string
	existed       bool
	before, after string
	written       *written
}

func (d *draft) lines() []string { return slices.Collect(strings.Lines(d.after)) }

// removes reports whether nothing is left of a file that setup made.
func (d *draft) removes() bool { return d.written.Created && strings.TrimSpace(d.after) == "" }

func (d *draft) changes() bool { return d.after != d.before }

func (d *draft) hasBlock() bool { return strings.Contains(d.after, beginMark) }

// append adds a block at the end.
func (d *draft) append(lines ...string) { d.insert(len(d.lines()), "", lines...) }

// insert adds a block after the first n lines.
func (d *draft) insert(n int, indent string, lines ...string) {
	all := d.lines()
	if n > 0 && !strings.HasSuffix(all[n-1], "\n") {
		all[n-1] += "\n"
		d.written.Newline = true
	}
	var block []string
	for _, line := range slices.Concat([]string{beginMark}, lines, []string{endMark}) {
		block = append(block, indent+line+"\n")
	}
	d.remember(lines...)
	d.written.Created = d.written.Created || !d.existed
	d.after = strings.Join(slices.Insert(all, n, block...), "")
}

// replace puts a block with one line in place of the line with that index.
func (d *draft) replace(i int, line string) {
	all := d.lines()
	old, ended := strings.CutSuffix(all[i], "\n")
	d.written.Newline = d.written.Newline || !ended
	d.after = strings.Join(slices.Delete(all, i, i+1), "")
	d.insert(i, indentOf(old), wasMark+old, line)
}

func (d *draft) remember(lines ...string) {
	for _, line := range lines {
		if !d.wrote(line) {
			d.written.Lines = append(d.written.Lines, strings.TrimSpace(line))
		}
	}
}

func (d *draft) wrote(line string) bool {
	return slices.Contains(d.written.Lines, strings.TrimSpace(line))
}

// rewrite changes the lines inside blocks, and counts the results as setup's own.
func (d *draft) rewrite(change func(line string) string) {
	all := d.lines()
	for i, inside := range blocksIn(all) {
		line := strings.TrimSpace(all[i])
		if changed := change(line); inside && changed != line {
			all[i] = indentOf(all[i]) + changed + "\n"
			d.remember(changed)
		}
	}
	d.after = strings.Join(all, "")
}

// takeOut removes setup's lines and puts back those that they replaced. It returns
// the operator's own lines from inside the blocks, which stay, each after prefix.
func (d *draft) takeOut(prefix string) (kept []string) {
	all := d.lines()
	var out strings.Builder
	endsInBlock := false
	for i, inside := range blocksIn(all) {
		line := strings.TrimSpace(all[i])
		endsInBlock = inside
		switch {
		case !inside:
			out.WriteString(all[i])
		case line == beginMark || line == endMark:
		case strings.HasPrefix(line, wasMark) && d.wrote(line):
			// If the operator has since changed the replacement, that is the line to keep.
			if i+1 < len(all) && (d.wrote(all[i+1]) || strings.TrimSpace(all[i+1]) == endMark) {
				_, old, _ := strings.Cut(all[i], wasMark)
				out.WriteString(old)
			}
		case line == "":
			out.WriteString(all[i])
		case !d.wrote(line):
			out.WriteString(prefix + all[i])
			kept = append(kept, line)
		}
	}
	if d.after = out.String(); d.written.Newline && endsInBlock && len(kept) == 0 {
		d.after = strings.TrimSuffix(d.after, "\n")
	}
	return kept
}

// blocksIn says of each line whether it is part of a block that has both its marks.
func blocksIn(lines []string) []bool {
	inside := make([]bool, len(lines))
	begin := -1
	for i, line := range lines {
		switch strings.TrimSpace(line) {
		case beginMark:
			begin = i
		case endMark:
			for j := begin; 0 <= j && j <= i; j++ {
				inside[j] = true
			}
			begin = -1
		}
	}
	return inside
}

// isTorn reports whether a block has lost one of its marks, so that its extent is unknown.
func (d *draft) isTorn() bool {
	all := d.lines()
	for i, inside := range blocksIn(all) {
		if line := strings.TrimSpace(all[i]); !inside && (line == beginMark || line == endMark) {
			return true
		}
	}
	return false
}

func indentOf(line string) string { return line[:len(line)-len(strings.TrimLeft(line, " \t"))] }
