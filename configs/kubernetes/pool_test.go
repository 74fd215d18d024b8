package kubernetes

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
	"github.com/p11accel/p11accel/ipc"
)

// files are a Secret's or a ConfigMap's, by name.
type files map[string]string

func readFiles(t *testing.T, paths ...string) files {
	all := files{}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		check(t, err)
		all[filepath.Base(path)] = string(content)
	}
	return all
}

// issue stands in for cert-manager, and returns each Certificate's Secret.
func issue(t *testing.T, m manifests) map[string]files {
	binary, err := daemontest.Binary()
	check(t, err)
	secrets, ca := map[string]files{}, t.TempDir()
	for _, o := range m {
		if o.Kind != "Certificate" {
			continue
		}
		issuer := m.find(t, "Issuer", o.Spec.IssuerRef.Name)
		if o.Spec.IsCA {
			continue
		}
		if !slices.ContainsFunc(m, func(c *object) bool { return c.Spec.IsCA && c.Spec.SecretName == issuer.Spec.CA.SecretName }) {
			t.Fatalf("nothing makes the CA of %s", o.Metadata.Name)
		}
		role := strings.TrimSuffix(o.Spec.Usages[len(o.Spec.Usages)-1], " auth")
		check(t, daemontest.Run(exec.Command(binary, "ca", ca, "--"+role, strings.Join(slices.Concat(o.Spec.DNSNames, o.Spec.URIs), ","))).Err)
		paths, _ := filepath.Glob(ca + "/" + role + "s/*/*")
		secrets[o.Spec.SecretName] = readFiles(t, paths...)
	}
	return secrets
}

// A pod is a Deployment's volumes in a folder, with its paths and ports moved to where a test may use them.
type pod struct {
	*daemontest.Daemon
	spec  podSpec
	local *strings.Replacer
}

// startPod runs the first container, which is the daemon. moves are pairs of old and new text.
func startPod(t *testing.T, m manifests, name string, given map[string]files, moves ...string) pod {
	d, err := daemontest.Prepare(daemontest.Options{})
	check(t, err)
	t.Cleanup(func() { check(t, d.Close()) })
	p := pod{Daemon: d, spec: m.find(t, "Deployment", name).Spec.Template.Spec}
	containers := slices.Concat(p.spec.InitContainers, p.spec.Containers)
	for _, c := range containers {
		for _, mount := range c.Mounts {
			moves = append(moves, mount.Path, d.Dir+"/"+mount.Name)
		}
	}
	metrics := freeAddresses(t, 1)[0]
	p.local = strings.NewReplacer(append(moves, `":9611"`, metrics)...)
	for _, v := range p.spec.Volumes {
		content, mode := given[v.Secret.Name], v.Secret.Mode
		if v.ConfigMap.Name != "" {
			if content, mode = given[v.ConfigMap.Name], 0o644; content == nil {
				content = m.find(t, "ConfigMap", v.ConfigMap.Name).Data
			}
		}
		// The kubelet reaches each file through two links.
		dir := d.Dir + "/" + v.Name
		check(t, os.MkdirAll(dir+"/..1", 0o755))
		check(t, os.Symlink("..1", dir+"/..data"))
		for name, text := range content {
			if v.ConfigMap.Name != "" && given[v.ConfigMap.Name] == nil {
				text = p.local.Replace(text)
			}
			check(t, os.WriteFile(dir+"/..1/"+name, []byte(text), mode))
			check(t, os.Symlink("..data/"+name, dir+"/"+name))
		}
	}
	daemon := containers[0]
	d.ConfigFile, d.Socket = p.local.Replace(daemon.Args[len(daemon.Args)-1]), p.local.Replace(ipc.DefaultSocket)
	if !strings.HasPrefix(d.ConfigFile, d.Dir) || !strings.HasPrefix(d.Socket, d.Dir) {
		t.Fatalf("%s or %s is on no volume", d.ConfigFile, d.Socket)
	}
	if report := d.MustRun(t, "config", "check", "--config", d.ConfigFile); !strings.HasSuffix(report, ": ok\n") {
		t.Fatal(report)
	}
	check(t, d.Restart(t.Context()))
	for _, probe := range []probe{daemon.Startup, daemon.Liveness, daemon.Readiness} {
		if probe.Get.Path == "" {
			continue
		}
		if !slices.Contains(daemon.Ports, port{probe.Get.Port, "9611"}) {
			t.Errorf("the daemon does not listen on the port %q", probe.Get.Port)
		}
		check(t, d.Await(t.Context(), func() bool {
			response, err := http.Get("http://" + metrics + probe.Get.Path)
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
		}))
	}
	return p
}

func (p pod) words(words []string) (local []string) {
	for _, word := range words {
		local = append(local, p.local.Replace(word))
	}
	return local
}

// No kubelet is at hand, so this runs each container's command on the files that its pod would have.
func TestTheClientsPodServesWithThePoolsKey(t *testing.T) {
	m := readManifests(t, "identities.yaml", "pool.yaml", "client.yaml")
	site, err := proxytest.NewIdentity(t.TempDir(), "www", proxytest.P256)
	check(t, err)
	given := issue(t, m)
	given["p11accel-keys"], given["edge-certificate"] = readFiles(t, site.KeyFile), readFiles(t, site.CertFile)

	addresses := freeAddresses(t, 2)
	service := m.find(t, "Service", "p11accel-pool").Metadata.Name + ".p11accel.svc.cluster.local"
	servers := `["` + service + `:9612"]`
	if !strings.Contains(m.find(t, "ConfigMap", "edge").Data["p11accel.yaml"], servers) {
		t.Fatal("the client does not call the pool's Service")
	}
	server := startPod(t, m, "p11accel-pool", given, `":9612"`, addresses[0])
	client := startPod(t, m, "edge", given, servers, `["`+addresses[0]+`"]`+"\n    server_name: "+service, "8443", addresses[1])
	// The kubelet, too, repeats an init container until it succeeds.
	check(t, client.Await(t.Context(), func() bool { return client.Run(client.words(client.spec.InitContainers[1].Args)...).Err == nil }))

	lib, err := daemontest.Libs()
	check(t, err)
	container := client.spec.Containers[0]
	conf, err := proxytest.OpenSSLConf(filepath.Base(container.Env[0].Value), lib, client.Socket)
	check(t, err)
	check(t, client.WriteFile("openssl.cnf", []byte(conf)))
	// A pod's processes have one user. Here, root's workers would be another.
	args := client.words(container.Command[1:])
	if os.Geteuid() == 0 {
		args = append(args, "-g", "user root;")
	}
	nginx := exec.Command("/usr/sbin/"+container.Command[0], args...)
	nginx.Env = append(client.Environ(), container.Env[0].Name+"="+client.Dir+"/openssl.cnf")
	nginx.Stderr, nginx.SysProcAttr = t.Output(), &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	check(t, nginx.Start())
	defer func() {
		check(t, nginx.Process.Signal(syscall.SIGTERM))
		check(t, nginx.Wait())
	}()
	browser := proxytest.Client{Addr: addresses[1]}
	browser.Trust = append(browser.Trust, site.Certificate)
	check(t, client.Await(t.Context(), func() bool {
		_, err := browser.Get(t.Context(), container.Readiness.Get.Path)
		return err == nil
	}))
	if server.MustTally(t, "cpu", "ecdsasign") == 0 {
		t.Error("the pool did not sign")
	}
}
