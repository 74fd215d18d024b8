package kubernetes

import (
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/ipc"
)

type probe struct {
	Get struct{ Path, Port string } `yaml:"httpGet"`
}

type port struct {
	Name   string
	Number string `yaml:"containerPort"`
}

type mount struct {
	Name string
	Path string `yaml:"mountPath"`
}

type volume struct{ Name string }

type daemonSet struct {
	Spec struct {
		Template struct {
			Spec struct {
				Security struct {
					Groups []string `yaml:"supplementalGroups"`
				} `yaml:"securityContext"`
				Volumes    []volume
				Containers []struct {
					Args      []string
					Ports     []port
					Liveness  probe   `yaml:"livenessProbe"`
					Readiness probe   `yaml:"readinessProbe"`
					Mounts    []mount `yaml:"volumeMounts"`
				}
			}
		}
	}
}

func freeAddresses(t *testing.T, n int) (addresses []string) {
	// Other tests use 127.0.0.1, so none of them takes a port once it is let go.
	for range n {
		l, err := net.Listen("tcp", "127.0.96.11:0")
		check(t, err)
		defer l.Close()
		addresses = append(addresses, l.Addr().String())
	}
	return addresses
}

// No kubelet is at hand, so this checks what the manifest asks of p11accel.
func TestTheDaemonSetAgreesWithTheDaemon(t *testing.T) {
	file, err := os.Open("daemonset.yaml")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	var configMap struct{ Data map[string]string }
	var set daemonSet
	decoder := yaml.NewDecoder(file)
	for _, document := range []any{&configMap, &set} {
		if err := decoder.Decode(document); err != nil {
			t.Fatal(err)
		}
	}
	pod := set.Spec.Template.Spec
	container := pod.Containers[0]
	configFile := container.Args[len(container.Args)-1]

	address := freeAddresses(t, 1)[0]
	d := daemontest.New(t, daemontest.Options{
		Config: "metrics: {listen: '" + address + "'}",
		Files:  map[string][]byte{"pod.yaml": []byte(configMap.Data[filepath.Base(configFile)])},
	})
	c, err := config.Load(d.Dir + "/pod.yaml")
	if err != nil || len(c.Warnings) > 0 {
		t.Fatalf("%v, %+v", err, c)
	}
	if !slices.Contains(pod.Security.Groups, c.SocketGroup) {
		t.Errorf("the pod is not in the socket's group %q", c.SocketGroup)
	}
	for _, path := range []string{configFile, ipc.DefaultSocket, c.StateDir + "/", c.Providers[0].PINFile} {
		if !slices.ContainsFunc(container.Mounts, func(m mount) bool {
			return strings.HasPrefix(path, m.Path+"/") && slices.Contains(pod.Volumes, volume{m.Name})
		}) {
			t.Errorf("%s is on no volume", path)
		}
	}
	for _, p := range []probe{container.Liveness, container.Readiness} {
		if !slices.Contains(container.Ports, port{p.Get.Port, strings.TrimPrefix(c.Metrics.Listen, ":")}) {
			t.Errorf("the daemon does not listen on the port %q", p.Get.Port)
		}
		if err := d.Await(t.Context(), func() bool {
			response, err := http.Get("http://" + address + p.Get.Path)
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
		}); err != nil {
			t.Errorf("%s: %v", p.Get.Path, err)
		}
	}
}
