package ipc

import (
	"bytes"
	"crypto"
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/p11accel/p11accel/engine/op"
)

var update = flag.Bool("update", false, "rewrite testdata/frames.txt")

var (
	toyKey   = op.Key{Type: op.KeyRSA, Bits: 12, Public: [][]byte{{0x0c, 0xa1}, {0x11}}, Private: [][]byte{{0x01, 0x9d}, {0x3d}, {0x35}}}
	toyInfo  = op.KeyInfo{Name: "www", ID: []byte{1, 2}, Uses: op.DefaultUses, Key: toyKey.PublicOnly(), SPKI: []byte{0x30, 0}, Certificate: []byte{0x30, 1, 0}, Chain: [][]byte{{0x30, 1, 0}}}
	toyChain = op.KeyInfo{Name: "www", Key: toyKey.PublicOnly(), Certificate: []byte{0x30, 1, 0}, Chain: [][]byte{{0x30, 1, 0}, {0x30, 1, 1}, {0x30, 0}}}
)

// The C client's tests read the same frames from testdata/frames.txt. Each has id 7.
var vectors = []struct {
	name    string
	typ     Type
	message Message
}{
	{"hello", TypeHello, &Hello{MinVersion: 1, MaxVersion: 1, Client: "engine"}},
	{"welcome", TypeHello | Reply, &Welcome{Version: 1, Flags: RequireHardware, Daemon: "1.2.3", Algorithms: []op.Algorithm{op.RSA, op.ECDSA}}},
	{"open-key", TypeOpenKey, &OpenKey{Name: "www", ID: []byte{1, 2}}},
	{"opened-key", TypeOpenKey | Reply, &OpenedKey{Handle: 3, Info: toyInfo}},
	{"load-key", TypeLoadKey, &LoadKey{Key: toyKey}},
	{"loaded-key", TypeLoadKey | Reply, &Handle{3}},
	{"release", TypeRelease, &Release{Handle{3}}},
	{"released", TypeRelease | Reply, &Empty{}},
	{"list-keys", TypeListKeys, &ListKeys{}},
	{"key-list", TypeListKeys | Reply, &KeyList{Keys: []op.KeyInfo{toyInfo, toyInfo}}},
	{"sign", TypeOperate, &Operate{Key: 3, Timeout: 1500 * time.Millisecond, Request: op.Request{
		Algorithm: op.RSA, Verb: op.Sign, Padding: op.PadPSS, Hash: crypto.SHA256, MGFHash: crypto.SHA1, Size: op.SaltAuto, Input: []byte("digest")}}},
	{"signed", TypeOperate | Reply, &Output{Result: op.Result{Output: []byte{0, 0xff}}}},
	{"decrypt-shared", TypeOperate, &Operate{Request: op.Request{
		Algorithm: op.AES128GCM, Verb: op.Decrypt, Extra: []byte("aad"), IV: []byte("iv"), Secret: []byte("key"), Tag: []byte("tag")},
		Span: Span{Shared: true, InOffset: 16, InLength: 32, OutOffset: 64, OutRoom: 48}}},
	{"encrypted-shared", TypeOperate | Reply, &Output{SharedLength: 32, Result: op.Result{Tag: []byte("tag")}}},
	{"open-stream", TypeOpenStream, &OpenStream{Request: op.Request{Algorithm: op.SHA256, Verb: op.Digest}}},
	{"update", TypeUpdate, &Update{Stream: 4, Timeout: time.Second, Final: true, Input: []byte("abc")}},
	{"copy-stream", TypeCopyStream, &CopyStream{Handle{4}}},
	{"share-memory", TypeShareMemory, &ShareMemory{Size: 1 << 20}},
	{"fallbacks", TypeFallbacks, &Fallbacks{Algorithm: op.RSA, Verb: op.Sign, Count: 9}},
	{"advise", TypeAdvise, &Advise{}},
	{"advice", TypeAdvise | Reply, &Advice{Flags: Advises | WhenFaster, Keep: []Keep{{op.RSA, Always, 1, 2047}, {op.ECDSA, IfTuned, 384, 384}}}},
	{"control", TypeControl, &Control{Command: "status", JSON: []byte("{}")}},
	{"document", TypeControl | Reply, &Document{JSON: []byte("{}")}},
	{"worker", TypeWorker, &Worker{Control{Command: "attach", JSON: []byte("{}")}}},
	{"hello-chains", TypeHello, &Hello{MinVersion: 1, MaxVersion: 1, Client: "engine", Takes: TakesChains | TakesAnyKey}},
	{"opened-chain", TypeOpenKey | Reply, &OpenedKey{Handle: 3, Info: toyChain}},
}

func blank(m Message) Message { return reflect.New(reflect.TypeOf(m).Elem()).Interface().(Message) }

func TestFramesMatchSharedVectors(t *testing.T) {
	var got bytes.Buffer
	for _, v := range vectors {
		fmt.Fprintf(&got, "%s %x\n", v.name, AppendFrame(nil, 7, v.typ, v.message))
	}
	fmt.Fprintf(&got, "error %x\n", AppendError(nil, 7, TypeOpenKey, op.ErrUnknownKey.Errorf("no key")))
	if *update {
		if err := os.WriteFile("testdata/frames.txt", got.Bytes(), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile("testdata/frames.txt")
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(got.Bytes(), want) {
		t.Errorf("the wire format changed:\n%s", got.Bytes())
	}
}

func TestBodiesDecodeExactly(t *testing.T) {
	for _, v := range vectors {
		frame := AppendFrame(nil, 7, v.typ, v.message)
		body := frame[HeaderSize:]
		if h, err := ParseHeader(frame, MaxRequest); err != nil || h != (Header{Length: len(body), ID: 7, Type: v.typ}) {
			t.Errorf("%s: header %+v, %v", v.name, h, err)
		}
		got := blank(v.message)
		if err := Decode(body, got); err != nil || !reflect.DeepEqual(got, v.message) {
			t.Errorf("%s: decoded %+v, %v", v.name, got, err)
		}
		for n := range body {
			optional := v.name == "hello-chains" && n >= len(body)-4
			if Decode(body[:n], blank(v.message)) == nil && !optional {
				t.Errorf("%s: accepted when cut to %d bytes", v.name, n)
			}
		}
		if longer := Decode(append(body, 0), blank(v.message)); (longer == nil) != (v.typ == TypeHello) {
			t.Errorf("%s with a trailing byte: %v", v.name, longer)
		}
	}
}

func TestBadHeaders(t *testing.T) {
	for _, header := range []string{"ffffffff0000000106000000", "001100010000000106000000", "000000000000000106000100"} {
		b, _ := hex.DecodeString(header)
		if _, err := ParseHeader(b, MaxRequest); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: %v", header, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for i, v := range vectors {
		f.Add(uint8(i), v.message.encode(nil).copy())
	}
	f.Fuzz(func(t *testing.T, kind uint8, body []byte) {
		m := blank(vectors[int(kind)%len(vectors)].message)
		if Decode(body, m) != nil {
			return
		}
		if again := m.encode(nil); !bytes.HasPrefix(body, again) {
			t.Errorf("%x encodes again as %x", body, again)
		}
	})
}

func (e encoder) copy() []byte { return bytes.Clone(e) }
