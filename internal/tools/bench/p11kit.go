package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

func compareP11Kit(b *bench) error {
	const threads = 16
	clients, _ := filepath.Glob("/usr/lib/*/pkcs11/p11-kit-client.so")
	if len(clients) == 0 {
		return errors.New("p11-kit's client is missing: install the package p11-kit-modules")
	}
	token, d, err := b.softHSM()
	if err != nil {
		return err
	}
	ours, err := b.moduleSigners(filepath.Join(b.lib, "pkcs11", "p11accel.so"), "P11ACCEL_SOCKET="+d.Socket, "", threads)
	if err != nil {
		return err
	}
	socket, err := b.p11KitServer(token)
	if err != nil {
		return err
	}
	theirs, err := b.moduleSigners(clients[0], "P11_KIT_SERVER_ADDRESS=unix:path="+socket, hsmtest.PIN, threads)
	if err != nil {
		return err
	}
	r := row{measure: fmt.Sprintf("RSA-2048, SoftHSM through the PKCS#11 module, %d threads", threads), unit: signatures,
		peer: "p11-kit server", target: 1.3}
	b.alternateQuickly()
	return b.versus(r, b.rate(ours...), b.rate(theirs...))
}

func (b *bench) p11KitServer(token *hsmtest.Token) (socket string, err error) {
	socket = filepath.Join(b.dir, "p11-kit.sock")
	server := exec.Command("p11-kit", "server", "--foreground", "--sh", "--name", socket,
		"--provider", token.Module, "pkcs11:token="+token.Label)
	server.Env = append(os.Environ(), token.Env())
	server.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	settings, err := server.StdoutPipe()
	if err != nil {
		return "", err
	}
	if err := server.Start(); err != nil {
		return "", err
	}
	b.atEnd(func() error {
		err := syscall.Kill(-server.Process.Pid, syscall.SIGKILL)
		_ = server.Wait() // it was killed
		return err
	})
	// It prints its address once it is listening.
	if _, err := bufio.NewReader(settings).ReadString('\n'); err != nil {
		return "", fmt.Errorf("p11-kit server did not start: %w", err)
	}
	return socket, nil
}
