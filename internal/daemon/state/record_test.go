package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"unicode"
)

const somePEM = "-----BEGIN PRIVATE KEY-----\nMIG/+w==\n-----END PRIVATE KEY-----\n"

// releasedRecord is a record as the first release declared it, for encoding/json alone.
type releasedRecord struct {
	Version     int      `json:"version"`
	Uses        []string `json:"uses"`
	Users       []string `json:"users,omitempty"`
	Groups      []string `json:"groups,omitempty"`
	Certificate []byte   `json:"certificate,omitempty"`
	Provider    string   `json:"provider,omitempty"`
	URI         string   `json:"uri,omitempty"`
	PEM         string   `json:"pem,omitempty"`
}

func released(r Record) releasedRecord {
	return releasedRecord{r.Version, r.Uses, r.Users, r.Groups, r.Certificate, r.Provider, r.URI, string(r.PEM)}
}

var someRecords = []Record{
	{Version: version, Uses: []string{"sign", "raw"}, Users: []string{`a"b`}, Groups: []string{"\n}"}, Certificate: []byte{0, 255}, PEM: PEM(somePEM)},
	{Version: version, Uses: []string{"sign"}, Provider: "card0", URI: "pkcs11:object=www?a=b&c"},
	{Version: version, PEM: PEM(somePEM)},
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestARecordIsStoredAsTheReleaseStoredIt(t *testing.T) {
	for _, want := range someRecords {
		folder, err := Open(t.TempDir())
		ok(t, err)
		pending, err := folder.Stage("www", want)
		ok(t, err)
		ok(t, pending.Commit())
		got, err := folder.Read("www")
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
		stored, err := os.ReadFile(folder.RecordPath("www"))
		ok(t, err)
		plain, err := json.MarshalIndent(released(want), "", "  ")
		if err != nil || string(stored) != string(plain)+"\n" {
			t.Errorf("the file has\n%s\nand encoding/json writes\n%s (%v)", stored, plain, err)
		}
	}
}

// A field that is added to Record is covered by this test without a change to it.
func TestWhatTheReleaseWouldMisreadNeedsFormat2(t *testing.T) {
	for field := range reflect.TypeFor[Record]().Fields() {
		if _, old := reflect.TypeFor[releasedRecord]().FieldByName(field.Name); old {
			continue
		}
		r := someRecords[0]
		switch value := reflect.ValueOf(&r).Elem().FieldByIndex(field.Index); value.Kind() {
		case reflect.Slice:
			value.Set(reflect.MakeSlice(field.Type, 0, 1))
			if r.format() != 1 {
				t.Errorf("an empty %s needs format %d", field.Name, r.format())
			}
			value.SetLen(1)
		case reflect.Pointer:
			value.Set(reflect.New(field.Type.Elem()))
		default:
			value.SetString("x")
		}
		data, err := r.encode()
		ok(t, err)
		got, err := ParseRecord("file", data)
		if r.Version = 2; err != nil || !reflect.DeepEqual(got, r) {
			t.Errorf("with %s, got %+v, %v; want %+v", field.Name, got, err, r)
		}
	}
}

func TestTheBufferThatHeldTheKeyIsWiped(t *testing.T) {
	path := filepath.Join(t.TempDir(), "www")
	for _, want := range []error{nil, os.ErrExist} {
		data, err := someRecords[0].encode()
		ok(t, err)
		if err := writeNew(path, data); !errors.Is(err, want) {
			t.Errorf("got %v; want %v", err, want)
		}
		if left := bytes.Trim(data[:cap(data)], "\x00"); len(left) > 0 {
			t.Errorf("%q is left", left)
		}
	}
	var r Record
	ok(t, readJSON(path, &r))
	if r.Wipe(); len(r.PEM) != len(somePEM) || len(bytes.Trim(r.PEM[:cap(r.PEM)], "\x00")) > 0 {
		t.Errorf("%q is left", r.PEM)
	}
}

func TestANewerRecordIsToldFromADamagedOne(t *testing.T) {
	for text, newer := range map[string]bool{
		`{"version": 3, "uses": 7, "more": true}`: true,
		`{"version": 1, "usurs": ["www"]}`:        false,
		`{"version": 1, "pem": 7}`:                false,
		`{"version": 0}`:                          false,
		`{"version": 1`:                           false,
		`null`:                                    false,
	} {
		if err := decode("file", []byte(text), new(Record)); err == nil || errors.Is(err, ErrNewer) != newer {
			t.Errorf("%s: %v", text, err)
		}
	}
}

// FuzzRecord holds the parser to what encoding/json makes of the same file.
func FuzzRecord(f *testing.F) {
	for _, r := range someRecords {
		data, err := r.encode()
		ok(f, err)
		f.Add(data)
	}
	f.Add([]byte(`{"version": 1, "pem": "x", "pem": "\u002d\/\\\"\b\f\r\t"}`))
	f.Add([]byte(`{"version": 1, "pem": "\ud83d\ude00"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var got Record
		if decode("file", data, &got) != nil {
			return
		}
		var want releasedRecord
		ok(t, json.Unmarshal(data, &want))
		if bytes.ContainsFunc([]byte(want.PEM), func(r rune) bool { return r > unicode.MaxASCII }) {
			want.PEM = string(got.PEM) // it is no PEM either way
		}
		if !reflect.DeepEqual(released(got), want) {
			t.Errorf("got %+v; want %+v", released(got), want)
		}
	})
}
