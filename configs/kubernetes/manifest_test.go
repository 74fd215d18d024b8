package kubernetes

import (
	"errors"
	"io"
	"os"
	"testing"

	"go.yaml.in/yaml/v3"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// An object has the fields that the tests read, of whichever kind.
type object struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string
	Metadata   struct{ Name string }
	Data       map[string]string
	Spec       struct {
		Template struct{ Spec podSpec }

		SecretName string   `yaml:"secretName"`
		DNSNames   []string `yaml:"dnsNames"`
		URIs       []string
		Usages     []string
		IssuerRef  struct{ Name string } `yaml:"issuerRef"`
		IsCA       bool                  `yaml:"isCA"`
		CA         struct {
			SecretName string `yaml:"secretName"`
		}
	}

	source yaml.Node
}

type podSpec struct {
	InitContainers []container `yaml:"initContainers"`
	Containers     []container
	Volumes        []struct {
		Name      string
		ConfigMap struct{ Name string } `yaml:"configMap"`
		Secret    struct {
			Name string      `yaml:"secretName"`
			Mode os.FileMode `yaml:"defaultMode"`
		}
	}
}

type container struct {
	Name          string
	Command, Args []string
	Env           []struct{ Name, Value string }
	Ports         []port
	Mounts        []mount `yaml:"volumeMounts"`
	Startup       probe   `yaml:"startupProbe"`
	Liveness      probe   `yaml:"livenessProbe"`
	Readiness     probe   `yaml:"readinessProbe"`
}

type manifests []*object

func readManifests(t *testing.T, paths ...string) (all manifests) {
	t.Helper()
	for _, path := range paths {
		file, err := os.Open(path)
		check(t, err)
		defer file.Close()
		for decoder := yaml.NewDecoder(file); ; {
			o := new(object)
			err := decoder.Decode(&o.source)
			if errors.Is(err, io.EOF) {
				break
			}
			check(t, err)
			check(t, o.source.Decode(o))
			all = append(all, o)
		}
	}
	return all
}

func (m manifests) find(t *testing.T, kind, name string) *object {
	t.Helper()
	for _, o := range m {
		if o.Kind == kind && o.Metadata.Name == name {
			return o
		}
	}
	t.Fatalf("there is no %s called %q", kind, name)
	return nil
}
