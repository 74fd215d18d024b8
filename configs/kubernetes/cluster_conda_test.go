//go:build conda

package kubernetes

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

// A cluster is a control plane on loopback. It has no kubelet, so the test says which pods run.
type cluster struct {
	*testing.T
	bin, dir string
}

func startCluster(t *testing.T) cluster {
	build, err := daemontest.Make("conda-kubernetes")
	check(t, err)
	c := cluster{t, filepath.Join(build, "conda", "kubernetes", "bin"), t.TempDir()}
	id, err := proxytest.NewIdentity(c.dir, "api", proxytest.P256)
	check(t, err)
	signer, err := proxytest.NewIdentity(c.dir, "accounts", proxytest.RSA2048)
	check(t, err)
	addresses := freeAddresses(t, 3)
	etcd, peer, api, token := "http://"+addresses[0], "http://"+addresses[1], addresses[2], rand.Text()
	host, port, _ := net.SplitHostPort(api)
	check(t, os.WriteFile(c.dir+"/tokens", []byte(token+",admin,admin,system:masters\n"), 0o600))
	check(t, os.WriteFile(c.dir+"/kubeconfig", fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: test,
clusters: [{name: test, cluster: {server: "https://%s", tls-server-name: localhost, certificate-authority: %q}}],
users: [{name: test, user: {token: %s}}],
contexts: [{name: test, context: {cluster: test, user: test, namespace: p11accel}}]}`, api, id.CertFile, token), 0o600))

	c.serve("etcd", "--data-dir=etcd", "--listen-client-urls="+etcd, "--advertise-client-urls="+etcd,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer)
	c.serve("kube-apiserver", "--etcd-servers="+etcd, "--bind-address="+host, "--secure-port="+port, "--advertise-address="+host,
		"--endpoint-reconciler-type=none", "--tls-cert-file="+id.CertFile, "--tls-private-key-file="+id.KeyFile, "--cert-dir=.",
		"--token-auth-file=tokens", "--authorization-mode=RBAC", "--service-cluster-ip-range=198.51.100.0/24",
		"--service-account-issuer=https://localhost", "--service-account-key-file="+signer.KeyFile, "--service-account-signing-key-file="+signer.KeyFile)
	c.await("ok", "get", "--raw=/readyz")
	c.serve("kube-controller-manager", "--kubeconfig=kubeconfig", "--secure-port=0", "--leader-elect=false",
		"--controllers=deployment,replicaset,disruption,endpointslice,serviceaccount")
	return c
}

func (c cluster) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(c.bin, program), args...)
	cmd.Dir, cmd.Env = c.dir, []string{"HOME=" + c.dir, "KUBECONFIG=" + c.dir + "/kubeconfig"}
	return cmd
}

func (c cluster) serve(program string, args ...string) {
	var log bytes.Buffer
	cmd := c.command(program, args...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = &log, &log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(c.T, cmd.Start())
	c.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if c.Failed() {
			c.Logf("the end of %s's log:\n%s", program, log.Bytes()[max(0, log.Len()-2000):])
		}
	})
}

func (c cluster) kubectl(input string, args ...string) daemontest.Result {
	cmd := c.command("kubectl", args...)
	cmd.Stdin = strings.NewReader(input)
	return daemontest.Run(cmd)
}

// apply also fails on an unknown field, and on a warning of deprecation or of the namespace's security standard.
func (c cluster) apply(manifest string) error {
	return c.kubectl(manifest, "apply", "--server-side", "--validate=strict", "--warnings-as-errors", "--filename=-").Err
}

// await repeats a command until it prints these words, in any order.
func (c cluster) await(want string, args ...string) {
	c.Helper()
	words := func(text string) []string { return slices.Sorted(strings.FieldsSeq(text)) }
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(300 * time.Millisecond) {
		r := c.kubectl("", args...)
		if r.Err == nil && slices.Equal(words(r.Stdout), words(want)) {
			return
		}
		if time.Now().After(deadline) {
			c.Fatalf("kubectl %q never printed %q: %+v", args, want, r)
		}
	}
}

func (c cluster) get(args ...string) string {
	c.Helper()
	r := c.kubectl("", append([]string{"get"}, args...)...)
	check(c.T, r.Err)
	return r.Stdout
}

// run does a scheduler's and a kubelet's part.
func (c cluster) run(pod, address string) {
	c.Helper()
	check(c.T, c.kubectl(`{"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "`+pod+`"}, "target": {"kind": "Node", "name": "node"}}`,
		"create", "--raw=/api/v1/namespaces/p11accel/pods/"+pod+"/binding", "--filename=-").Err)
	check(c.T, c.kubectl("", "patch", "pod", pod, "--subresource=status", "--patch", fmt.Sprintf(
		`{"status": {"phase": "Running", "podIP": %q, "podIPs": [{"ip": %[1]q}], "conditions": [{"type": "Ready", "status": "True"}]}}`, address)).Err)
}

func (c cluster) evict(pod string) error {
	return c.kubectl(`{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "`+pod+`"}}`,
		"create", "--raw=/api/v1/namespaces/p11accel/pods/"+pod+"/eviction", "--filename=-").Err
}

func builtIn(t *testing.T, paths ...string) string {
	var text strings.Builder
	for _, o := range readManifests(t, paths...) {
		if !strings.HasPrefix(o.APIVersion, "cert-manager.io/") {
			document, err := yaml.Marshal(&o.source)
			check(t, err)
			fmt.Fprintf(&text, "---\n%s", document)
		}
	}
	return text.String()
}

func TestCondaClusterKeepsThePool(t *testing.T) {
	c := startCluster(t)
	fleet := builtIn(t, "identities.yaml", "pool.yaml", "client.yaml")
	check(t, c.apply(fleet))
	check(t, c.apply("{apiVersion: v1, kind: Namespace, metadata: {name: nodes}}\n---\n{apiVersion: v1, kind: Node, metadata: {name: node}}"))
	check(t, c.kubectl(builtIn(t, "daemonset.yaml"), "create", "--namespace=nodes", "--validate=strict", "--warnings-as-errors", "--filename=-").Err)
	for right, wrong := range map[string]string{"minReadySeconds": "minReadySecs", "runAsNonRoot: true": "runAsNonRoot: false"} {
		flawed := strings.Replace(fleet, right, wrong, 1)
		if r := c.kubectl(flawed, "apply", "--server-side", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename=-"); r.Err == nil {
			t.Errorf("the cluster accepts %q, so its accepting the manifests shows nothing", wrong)
		}
	}

	// Pods exist only if they meet the namespace's security standard.
	c.await("3 2", "get", "deployments", "--output=jsonpath={.items[*].status.replicas}")
	selected := func(path string) []string {
		var labels map[string]string
		check(t, yaml.Unmarshal([]byte(c.get("networkpolicy/p11accel-pool", "--output=jsonpath={.spec."+path+".matchLabels}")), &labels))
		var selector []string
		for name, value := range labels {
			selector = append(selector, name+"="+value)
		}
		return strings.Fields(c.get("pods", "--selector="+strings.Join(selector, ","), "--output=jsonpath={.items[*].metadata.name}"))
	}
	servers, clients := selected("podSelector"), selected("ingress[0].from[0].podSelector")
	if len(servers) != 3 || len(clients) != 2 {
		t.Fatalf("the network policy lets %q reach %q", clients, servers)
	}
	for i, pod := range slices.Concat(servers, clients) {
		c.run(pod, fmt.Sprint("192.0.2.", i+1))
	}
	const ready = "--output=jsonpath={.items[*].endpoints[?(@.conditions.ready==true)].addresses[0]}"
	c.await("192.0.2.1 192.0.2.2 192.0.2.3", "get", "endpointslices", ready)
	c.await("None", "get", "service/p11accel-pool", "--output=jsonpath={.spec.clusterIP}")
	c.await(c.get("networkpolicy/p11accel-pool", "--output=jsonpath={.spec.ingress[0].ports[0].port}"),
		"get", "endpointslices", "--output=jsonpath={.items[0].ports[0].port}")

	c.await("3 1", "get", "poddisruptionbudget/p11accel-pool", "--output=jsonpath={.status.currentHealthy} {.status.disruptionsAllowed}")
	check(t, c.evict(servers[0]))
	c.await("192.0.2.2 192.0.2.3", "get", "endpointslices", ready)
	if err := c.evict(servers[1]); err == nil || !strings.Contains(err.Error(), "disruption budget") {
		t.Errorf("a second eviction gave %v", err)
	}
}
