package kstat

import (
	"fmt"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits of one reading, over all the files of a glob. A row costs far more
// memory than the line that it came from, so a limit on bytes alone will not do.
const (
	// maxOutput has room for /proc/interrupts on a machine with 512 CPUs.
	maxOutput  = 8 << 20
	maxFiles   = 1024
	maxLines   = 50_000
	maxLine    = 1 << 20
	maxRows    = 20_000
	maxRowText = 2 << 20 // of all rows; those under one heading each repeat it
)

const narrowIt = "narrow it to the device's counters"

var (
	errTooLong      = fmt.Errorf("more than %d MiB of output: %s", maxOutput>>20, narrowIt)
	errTooManyFiles = fmt.Errorf("more than %d files: %s", maxFiles, narrowIt)
	errTooManyLines = fmt.Errorf("more than %d lines: %s", maxLines, narrowIt)
	errLongLine     = fmt.Errorf("a line of more than %d MiB: %s", maxLine>>20, narrowIt)
	errTooManyRows  = fmt.Errorf("more than %d counters, or %d MiB of their names: %s", maxRows, maxRowText>>20, narrowIt)
)

var lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// tidy leaves the documents as UTF-8 in which every line ends with a line feed,
// so that no profile need know how they were saved.
func tidy(docs []document) error {
	lines := 0
	for i := range docs {
		text := docs[i].text
		if text != "" && text[0] >= 0xef { // as every byte-order mark begins
			text, _, _ = transform.String(unicode.BOMOverride(transform.Nop), text)
		}
		if strings.Contains(text, "\r") {
			text = lineEnds.Replace(text)
		}
		if text != "" && !strings.HasSuffix(text, "\n") {
			text += "\n"
		}
		for line := range strings.Lines(text) {
			if lines++; lines > maxLines {
				return errTooManyLines
			} else if len(line) > maxLine {
				return errLongLine
			}
		}
		docs[i].text = text
	}
	return nil
}

// A rowCount adds up the rows of one reading.
type rowCount struct{ rows, text int }

func (c *rowCount) add(rows []Row) error {
	c.rows += len(rows)
	for _, r := range rows {
		c.text += len(r.Module) + len(r.Name) + len(r.Class) + len(r.Statistic) + len(r.Value)
	}
	if c.rows > maxRows || c.text > maxRowText {
		return errTooManyRows
	}
	return nil
}
