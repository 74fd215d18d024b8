package proxytest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// A program is what differs from one proxy to the next.
type program struct {
	binary string
	args   func(dir, config string) []string
	// complete turns a snippet into a whole configuration that stays in dir.
	complete func(snippet string, s site) string
	// ready is logged once for each start and each reload that succeeds.
	ready  string
	reload syscall.Signal
}

// A site is where and as whom one proxy runs.
type site struct {
	dir, addr, log string
	workers        int
	user, group    string // empty unless started by root
}

// The part of a snippet's name before its first hyphen picks the program.
var programs = map[string]program{
	"nginx": {
		binary:   "nginx",
		args:     func(dir, config string) []string { return []string{"-p", dir, "-e", "stderr", "-c", config} },
		complete: completeNginx,
		ready:    "start worker processes",
		reload:   syscall.SIGHUP,
	},
	"haproxy": {
		binary:   "haproxy",
		args:     func(_, config string) []string { return []string{"-W", "-db", "-f", config} },
		complete: completeHAProxy,
		ready:    "Loading success",
		reload:   syscall.SIGUSR2,
	},
	"apache": {
		binary:   "apache2",
		args:     func(dir, config string) []string { return []string{"-D", "FOREGROUND", "-d", dir, "-f", config} },
		complete: completeApache,
		ready:    "resuming normal operations",
		reload:   syscall.SIGUSR1,
	},
	"stunnel": {
		binary:   "stunnel4",
		args:     func(_, config string) []string { return []string{config} },
		complete: completeStunnel,
		ready:    "Configuration successful",
		reload:   syscall.SIGHUP,
	},
}

// find also looks in /usr/sbin, which an ordinary user's PATH leaves out.
func (p program) find() (string, error) {
	for _, name := range []string{p.binary, filepath.Join("/usr/sbin", p.binary)} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed: install the package of that name", p.binary)
}

// ifRoot returns a directive that only root can use, or nothing.
func ifRoot(directive string) string {
	if os.Geteuid() != 0 {
		return ""
	}
	return directive
}

func completeNginx(snippet string, s site) string {
	http := "http {\n    access_log off;\n"
	for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		http += fmt.Sprintf("    %s_temp_path %s/%s;\n", kind, s.dir, kind)
	}
	return fmt.Sprintf("daemon off;\npid %s/nginx.pid;\nerror_log stderr notice;\n", s.dir) + strings.NewReplacer(
		"user www-data;", ifRoot("user "+s.user+" "+s.group+";"),
		"worker_processes auto;", fmt.Sprintf("worker_processes %d;", s.workers),
		"listen 443", "listen "+s.addr,
		"\nhttp {\n", "\n"+http,
	).Replace(snippet)
}

func completeHAProxy(snippet string, s site) string {
	return strings.NewReplacer(
		"\nglobal\n", fmt.Sprintf("\nglobal\n    nbthread %d\n", s.workers),
		"user haproxy", ifRoot("user "+s.user+"\n    group "+s.group),
		"group p11accel", "",
		"bind :443", "bind "+s.addr,
	).Replace(snippet)
}

func completeApache(snippet string, s site) string {
	var config strings.Builder
	for _, module := range []string{"mpm_event", "authz_core", "ssl"} {
		fmt.Fprintf(&config, "LoadModule %s_module /usr/lib/apache2/modules/mod_%[1]s.so\n", module)
	}
	fmt.Fprintf(&config, "ServerName %s\nDefaultRuntimeDir %s\nPidFile apache.pid\nErrorLog %s\nStartServers %d\nMinSpareThreads 1\n",
		serverName, s.dir, s.log, s.workers)
	config.WriteString(ifRoot("User " + s.user + "\nGroup " + s.group + "\n"))
	return config.String() + strings.NewReplacer("Listen 443", "Listen "+s.addr+" https", "*:443", s.addr).Replace(snippet)
}

func completeStunnel(snippet string, s site) string {
	return "foreground = yes\nsyslog = no\n" + strings.NewReplacer(
		"setuid = stunnel4", ifRoot("setuid = "+s.user+"\nsetgid = "+s.group),
		"setgid = p11accel", "",
		"accept = 443", "accept = "+s.addr,
	).Replace(snippet)
}
