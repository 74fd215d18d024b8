package proxyconf

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// option returns the word that follows a keyword.
func option(d Directive, keyword string) (Word, bool) {
	for i := 1; i+1 < len(d.Words); i++ {
		if d.Arg(i) == keyword {
			return d.Words[i+1], true
		}
	}
	return Word{}, false
}

func (h *haproxyReader) path(base, name string) string { return within(within(h.folder, base), name) }

func (h *haproxyReader) loads(extra string) bool {
	return slices.Contains(h.extra, "all") || slices.Contains(h.extra, extra)
}

// certificates follows each crt and crt-list of a line.
func (h *haproxyReader) certificates(d Directive) {
	first := 1
	if d.Is("server") { // which may be named crt
		first = 3
	}
	for i := first; i+1 < len(d.Words); i++ {
		switch word := d.Words[i+1]; d.Arg(i) {
		case "crt":
			h.certificate(d, word)
			i++
		case "crt-list":
			h.visit(h.path("", word.Text), word.Place, h.certificateList)
			i++
		}
	}
}

// certificateList reads a crt-list, whose lines have no quotes: a file, [options] and names.
func (h *haproxyReader) certificateList(s source) {
	for line := range s.lines(false) {
		var words []Word
		start := line.Start
		for i := line.Start; i <= line.End && s.text[line.Start] != '#'; i++ {
			if i < line.End && !isBlank(s.text[i]) && !strings.ContainsRune("[]#", rune(s.text[i])) {
				continue
			}
			if start < i {
				words = append(words, Word{s.text[start:i], Place{s.path, line.Line, start, i}})
			}
			if start = i + 1; i < line.End && s.text[i] == '#' {
				break
			}
		}
		if len(words) > 0 {
			h.certificate(newDirective(words, h.section), words[0])
		}
	}
}

// certificate follows a word that names a file, a folder, a bundle or a part of a crt-store.
func (h *haproxyReader) certificate(d Directive, word Word) {
	if strings.HasPrefix(word.Text, "@") || h.stored[word.Text] {
		return
	}
	k := Key{Directive: d, Word: word, Certificate: h.path(h.crtBase, word.Text), Conditional: h.conditions > 0}
	var several []string
	if isFolder(k.Certificate) {
		for _, path := range h.list(k.Certificate, word.Place) {
			info, err := os.Stat(path)
			if !strings.HasPrefix(filepath.Base(path), ".") && !slices.Contains([]string{".issuer", ".ocsp", ".sctl", ".key"}, filepath.Ext(path)) &&
				(err != nil || info.Mode().IsRegular()) {
				several = append(several, path)
			}
		}
	} else if missing(k.Certificate) && h.loads("bundle") {
		several = slices.DeleteFunc([]string{k.Certificate + ".dsa", k.Certificate + ".ecdsa", k.Certificate + ".rsa"}, missing)
	}
	if len(several) == 0 && !isFolder(k.Certificate) {
		h.addKeyOf(k, h.keyBase)
	}
	for _, path := range several {
		k.Certificate, k.Listed = path, true
		h.addKeyOf(k, h.keyBase)
	}
}

// addKeyOf looks for a certificate's key in its own file, then where the line says, then beside it.
func (h *haproxyReader) addKeyOf(k Key, keyBase string) {
	path := k.Certificate
	k.Naming = Combined
	if _, inside := inspect(path); !inside {
		if word, given := option(k.Directive, "key"); given {
			k.Naming, k.Word, path = Direct, word, h.path(keyBase, word.Text)
		} else if beside := keyBeside(path, h.deleteExtension); h.loads("key") && !missing(beside) {
			k.Naming, path = Beside, beside
		}
	}
	h.addFile(k, path)
}

func keyBeside(certificate string, deleteExtension bool) string {
	if deleteExtension {
		certificate = strings.TrimSuffix(certificate, ".crt")
	}
	return certificate + ".key"
}

func (h *haproxyReader) storeLine(d Directive) {
	switch word, named := option(d, "crt"); {
	case d.Is("crt-base"):
		h.store.crtBase = d.Arg(1)
	case d.Is("key-base"):
		h.store.keyBase = d.Arg(1)
	case d.Is("load") && named:
		h.stored[word.Text] = true
		if alias, given := option(d, "alias"); given {
			h.stored[alias.Text] = true
		}
		k := Key{Directive: d, Word: word, Certificate: h.path(cmp.Or(h.store.crtBase, h.crtBase), word.Text), Conditional: h.conditions > 0}
		h.addKeyOf(k, cmp.Or(h.store.keyBase, h.keyBase))
	}
}
