package daemon_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

var (
	modelSeed  = flag.Uint64("model.seed", 1, "the model test's first seed")
	modelSeeds = flag.Uint64("model.seeds", 3, "how many seeds the model test runs")
	modelSteps = flag.Int("model.steps", 200, "how many steps it takes with each")
)

var (
	modelNames = []string{"a", "b", "c"}
	modelUsers = []int{61001, 61002}
)

// A modelKey is what a name means. The zero value is a name whose record could not be read.
type modelKey struct {
	id         string
	user       int // 0 for anyone
	use        string
	configured bool
}

func (k modelKey) admits(uid int) bool {
	return k.id != "" && (k.user == 0 || k.user == uid || uid == os.Geteuid())
}

func (k modelKey) signsFor(uid int) bool { return k.admits(uid) && k.use == "sign" }

type modelRecord struct {
	modelKey
	onCard bool
	whole  string // the file's content, while it is damaged
}

type modelCaller struct {
	uid  int
	link *link.Link
	held map[[2]string]heldKey // by name and id
}

// A model says who may sign with what, and drives a daemon that must agree.
type model struct {
	*keyRig
	random  *rand.Rand
	files   [][]byte // keys that are imported and configured again and again
	ids     []string
	callers []*modelCaller

	entries    map[string]string // the configuration's, as YAML
	configured map[string]modelKey
	records    map[string]*modelRecord
	serving    map[string]modelKey
	// earlier has each key's last rules under a name, until that name is removed.
	earlier map[string]map[string]modelKey
	seen    map[[2]string]bool // every name and id, which are no secret
}

func TestModelFindsNoStrangerAndNoLostKey(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Run("other users", needRoot) // says which part is skipped
	}
	for seed := *modelSeed; seed < *modelSeed+*modelSeeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			m := newModel(t, seed)
			steps := []func(string){m.addKey, m.addKey, m.addKey, m.deleteKey, m.deleteKey, m.configure, m.configure, m.unconfigure, m.unconfigure,
				m.damageOrRepair, m.damageOrRepair, m.goodReload, m.badReload}
			for i := 0; i < *modelSteps && !t.Failed(); i++ {
				if m.random.IntN(30) == 0 {
					m.stopAndStart()
				} else {
					pick(m, steps...)(pick(m, modelNames...))
				}
				m.check()
			}
		})
	}
}

func pick[T any](m *model, from ...T) T { return from[m.random.IntN(len(from))] }

func newModel(t *testing.T, seed uint64) *model {
	m := &model{keyRig: newCardRig(t), random: rand.New(rand.NewPCG(seed, 0)), entries: map[string]string{}, configured: map[string]modelKey{},
		records: map[string]*modelRecord{}, earlier: map[string]map[string]modelKey{}, seen: map[[2]string]bool{}}
	for i := range 3 {
		file, id := newP256(t)
		ok(t, m.WriteFile(fmt.Sprint(i, ".key"), file))
		m.files, m.ids = append(m.files, file), append(m.ids, id)
	}
	m.serving = map[string]modelKey{}
	m.connect()
	return m
}

func (m *model) connect() {
	m.callers = []*modelCaller{{os.Geteuid(), dial(m.t, m.Daemon), map[[2]string]heldKey{}}}
	if os.Geteuid() == 0 {
		for _, uid := range modelUsers {
			m.callers = append(m.callers, &modelCaller{uid, dialAs(m.t, m.Daemon, uid), map[[2]string]heldKey{}})
		}
	}
}

// dialAs changes the user of one thread, for as long as it takes to connect.
func dialAs(t *testing.T, d *daemontest.Daemon, uid int) *link.Link {
	t.Helper()
	become := func(uid int) {
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, ^uintptr(0), uintptr(uid), ^uintptr(0)); errno != 0 {
			t.Fatal(errno)
		}
	}
	runtime.LockOSThread()
	become(uid)
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: d.Socket})
	become(0)
	runtime.UnlockOSThread()
	ok(t, err)
	l, err := link.New(t.Context(), conn, "test")
	ok(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func (m *model) newRules() modelKey {
	return modelKey{user: pick(m, append([]int{0}, modelUsers...)...), use: pick(m, "sign", "sign", "sign", "decrypt")}
}

func (m *model) serve(name string, k modelKey) {
	if m.serving[name] = k; k.id == "" {
		return
	}
	if m.earlier[name] == nil {
		m.earlier[name] = map[string]modelKey{}
	}
	m.earlier[name][k.id], m.seen[[2]string{name, k.id}] = k, true
}

func (m *model) end(name string) {
	delete(m.serving, name)
	delete(m.earlier, name)
}

func (m *model) succeeded(want bool, err error) bool {
	m.t.Helper()
	if (err == nil) != want {
		m.t.Fatalf("success should be %t, and the error is %v", want, err)
	}
	return want
}

func (m *model) addKey(name string) {
	k, provider, i := m.newRules(), pick(m, "cpu", "card0"), m.random.IntN(len(m.files)+1)
	var file []byte
	if i < len(m.files) {
		file, k.id = m.files[i], m.ids[i]
	}
	m.t.Logf("add %s on %s: key %d, user %d, %s", name, provider, i, k.user, k.use)
	request := p256(m.t, name, provider, file)
	if request.Uses = usesOf(m.t, k.use); k.user != 0 {
		request.Users = []string{strconv.Itoa(k.user)}
	}
	if _, taken := m.serving[name]; m.succeeded(!taken, m.add(request)) {
		if file == nil {
			k.id = string(m.open(name).Info.ID)
		}
		m.records[name] = &modelRecord{modelKey: k, onCard: provider == "card0"}
		m.serve(name, k)
	}
}

func (m *model) deleteKey(name string) {
	m.t.Log("delete", name)
	record := m.records[name]
	if m.succeeded(record != nil && record.whole == "" && !m.serving[name].configured, m.remove(name)) {
		delete(m.records, name)
		m.end(name)
	}
}

func (m *model) configure(name string) {
	k, i := m.newRules(), m.random.IntN(len(m.files))
	k.id, k.configured = m.ids[i], true
	entry := fmt.Sprintf("name: %s, file: %d.key, uses: %s, providers: %s", name, i, k.use, pick(m, "cpu", "card0", "[card0, cpu]"))
	if k.user != 0 {
		entry += fmt.Sprintf(", allow: {users: '%d'}", k.user)
	}
	m.t.Log("configure", entry)
	m.configured[name], m.entries[name] = k, "{"+entry+"}"
	m.goodReload(name)
}

func (m *model) unconfigure(name string) {
	m.t.Log("unconfigure", name)
	delete(m.configured, name)
	delete(m.entries, name)
	m.goodReload(name)
}

func (m *model) config() string {
	return cardAndCPU(m.card) + "keys: [" + strings.Join(slices.Sorted(maps.Values(m.entries)), ", ") + "]\n"
}

func (m *model) goodReload(string) {
	m.t.Log("reload")
	ok(m.t, m.reloadWith(m.config()))
	m.load()
}

// load is what a reload or a start makes of the files.
func (m *model) load() {
	degraded := false
	for _, name := range modelNames {
		switch k, record := m.configured[name], m.records[name]; {
		case k.configured:
			m.serve(name, k)
		case record == nil:
			m.end(name)
		case record.whole == "":
			m.serve(name, record.modelKey)
		case m.serving[name].configured:
			degraded = true
			m.serve(name, modelKey{})
		default:
			degraded = true
			m.serve(name, m.serving[name])
		}
	}
	// Its callers hold on to every key, removed or not.
	s := m.status()
	if faults := slices.DeleteFunc(s.Problems, func(p string) bool { return strings.Contains(p, "a running program still") }); len(faults) > 0 != degraded {
		m.t.Errorf("degraded should be %t, and the problems are %q", degraded, s.Problems)
	}
}

// badReload would give the name to everyone, if any of it took effect.
func (m *model) badReload(name string) {
	mistake := pick(m, "polcy: ordered", "listeners: [{path: $DIR/0.key}]", "state_dir: $DIR/elsewhere")
	m.t.Log("reload with", mistake)
	m.succeeded(false, m.reloadWith(cardAndCPU(m.card)+"keys: [{name: "+name+", file: 0.key}]\n"+mistake))
	ok(m.t, m.Configure(m.config()))
}

func (m *model) damageOrRepair(name string) {
	switch record := m.records[name]; {
	case record == nil:
	case record.whole == "":
		m.t.Log("damage", name)
		record.whole = readFile(m.t, m.record(name))
		writeFile(m.t, m.record(name), record.whole[:m.random.IntN(100)])
	default:
		m.t.Log("repair", name)
		writeFile(m.t, m.record(name), record.whole)
		record.whole = ""
	}
}

func (m *model) stopAndStart() {
	kill := pick(m, true, false)
	if m.t.Log("restart, with a kill:", kill); kill {
		m.Kill()
	}
	m.restart()
	awaitStatus(m.t, m.Daemon, m.admin, func(s control.DaemonStatus) bool { return s.Providers[0].State == control.Up })
	clear(m.serving)
	clear(m.earlier)
	m.load()
	m.connect()
}

func (m *model) check() {
	objects := 0
	for _, record := range m.records {
		if record.onCard {
			objects += 2
		}
	}
	if files := m.keyFiles(); len(files) != len(m.records) || m.objects() != objects {
		m.t.Errorf("there are %d files and %d objects; want %d and %d", len(files), m.objects(), len(m.records), objects)
	}
	for _, c := range m.callers {
		for _, name := range modelNames {
			k, err := hold(c.link, name, nil)
			if now := m.serving[name]; (err == nil) != now.admits(c.uid) || err == nil && string(k.Info.ID) != now.id {
				m.t.Fatalf("user %d opened %s as %x (%v); the model has %#v", c.uid, name, k.Info.ID, err, now)
			}
		}
		for key := range m.seen {
			m.checkKey(c, key[0], key[1])
		}
	}
}

// checkKey has a caller reopen a key by its id, and sign with the first handle that it ever got.
func (m *model) checkKey(c *modelCaller, name, id string) {
	now, own := m.serving[name], m.earlier[name][id]
	k, err := hold(c.link, name, []byte(id))
	if allowed := now.admits(c.uid) && own.admits(c.uid); (err == nil) != allowed {
		m.t.Fatalf("user %d reopened %s as %x: %v; the name has %#v, and the key had %#v", c.uid, name, id, err, now, own)
	}
	if first, held := c.held[[2]string{name, id}]; held {
		k = first
	} else if err == nil {
		c.held[[2]string{name, id}] = k
	} else {
		return
	}
	switch err, allowed := k.sign(), now.signsFor(c.uid) && own.signsFor(c.uid); {
	case errors.Is(err, errWrongKey), err == nil && !allowed:
		m.t.Fatalf("user %d signed with %s as %x (%v); the name has %#v, and the key had %#v", c.uid, name, id, err, now, own)
	case err != nil && allowed && id == now.id: // an earlier key may be left with no provider
		m.t.Fatalf("user %d lost a key: %v", c.uid, err)
	}
}
