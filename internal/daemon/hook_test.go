package daemon_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

// The hook is the manual's own, with its paths moved and signals in place of systemctl.
func TestTheDeployHookFailsNoHandshake(t *testing.T) {
	t.Parallel()
	root, err := daemontest.Root()
	ok(t, err)
	manual, err := os.ReadFile(filepath.Join(root, "docs", "operation.md"))
	ok(t, err)
	hook := regexp.MustCompile("#!/bin/sh -e\n# /etc/letsencrypt[^`]*").Find(manual)
	if hook == nil {
		t.Fatal("the manual has no deploy hook")
	}

	old, pem := newIdentity(t)
	next, nextPEM := newIdentity(t)
	d := daemontest.New(t, daemontest.Options{Config: wwwKey, Files: map[string][]byte{"www.key": pem, "privkey.pem": nextPEM}})
	ok(t, d.WriteFile("www.ref", []byte(d.MustRun(t, "key", "ref", "www"))))
	old.KeyFile, next.KeyFile = filepath.Join(d.Dir, "www.ref"), ""
	lib, err := daemontest.Libs()
	ok(t, err)
	nginx, err := proxytest.Start(t.Context(), proxytest.Options{Snippet: "nginx-provider.conf", OpenSSLConf: "openssl-provider.cnf",
		Identity: old, Lib: lib, Socket: d.Socket, Workers: 2})
	ok(t, err)
	defer func() { ok(t, nginx.Stop()) }()
	ok(t, nginx.SetIdentity(next))
	browser := nginx.Client()
	l := startLoad(t, d, 2, func() error { return browser.Handshakes(context.Background(), 1, 1).Err() })
	defer l.stop()

	script := strings.NewReplacer(
		"-o p11accel", "-o "+strconv.Itoa(os.Geteuid()),
		"/etc/p11accel/", d.Dir+"/",
		"/etc/ssl/www.key", old.KeyFile,
		"systemctl reload p11accel", fmt.Sprint("kill -HUP ", d.PID()),
		"systemctl reload nginx", fmt.Sprint("kill -HUP ", nginx.PID()),
	).Replace(string(hook))
	if outside := regexp.MustCompile(`(?m)^[^#\n]*(systemctl|/etc/).*`).FindString(script); outside != "" {
		t.Fatalf("this line would act on the machine itself: %s", outside)
	}
	cmd := exec.Command("sh", "-ec", script)
	cmd.Env = append(d.Environ(), "RENEWED_LINEAGE="+d.Dir, "PATH="+filepath.Dir(d.Binary)+":"+os.Getenv("PATH"))
	ok(t, daemontest.Run(cmd).Err)

	renewed := browser
	renewed.Trust = browser.Trust[1:]
	ok(t, d.Await(t.Context(), func() bool { return renewed.Handshakes(t.Context(), 1, 1).Err() == nil }))
	l.goesOn()
}
