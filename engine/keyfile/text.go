package keyfile

import (
	"bytes"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	byteOrderMark = "\uFEFF"
	endOfFile     = "\x1a" // DOS's, which `copy` still adds
)

// plainText returns a copy of data as UTF-8 with no byte-order mark. Data
// with no mark is copied as it is.
func plainText(data []byte) []byte { return convert(unicode.BOMOverride(transform.Nop), data) }

// looseText is plainText for what can only be text, and so also takes UTF-16 with no mark.
func looseText(data []byte) []byte {
	for zeros, order := range []unicode.Endianness{unicode.BigEndian, unicode.LittleEndian} {
		wide := len(data) >= 2 && len(data)%2 == 0
		for i := 0; wide && i < len(data); i++ {
			wide = (data[i] == 0) == (i%2 == zeros)
		}
		if wide {
			return convert(unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder(), data)
		}
	}
	return plainText(data)
}

// convert gives the text all the room that it may need, since a buffer that grows leaves copies of a secret.
func convert(t transform.Transformer, data []byte) []byte {
	text := make([]byte, len(data)*3/2+4)
	n, _, err := t.Transform(text, data, true)
	if err != nil {
		clear(text)
		return bytes.Clone(data)
	}
	return text[:n]
}

// withoutBlankLines drops the blank lines around a text, and its last line end. Spaces on its own lines stay.
func withoutBlankLines(text []byte) []byte {
	text = bytes.TrimSuffix(bytes.TrimLeft(text, byteOrderMark), []byte(endOfFile))
	start := len(text) - len(bytes.TrimLeft(text, " \t\r\n"))
	end := len(bytes.TrimRight(text, " \t\r\n"))
	if start == len(text) { // one line of spaces can be a secret too
		if text = bytes.Trim(text, "\r\n"); bytes.ContainsAny(text, "\r\n") {
			return nil
		}
		return text
	}
	if lineEnd := bytes.IndexAny(text[end:], "\r\n"); lineEnd >= 0 {
		text = text[:end+lineEnd]
	}
	return text[bytes.LastIndexAny(text[:start], "\r\n")+1:]
}

func isBinary(text []byte) bool {
	return slices.ContainsFunc(text, func(c byte) bool { return c < ' ' && c != '\t' && c != '\r' && c != '\n' })
}

func hasMark(data []byte) bool {
	return slices.ContainsFunc([]string{byteOrderMark, "\xff\xfe", "\xfe\xff", "\x00\x00\xfe\xff"}, func(mark string) bool {
		return bytes.HasPrefix(data, []byte(mark))
	})
}
