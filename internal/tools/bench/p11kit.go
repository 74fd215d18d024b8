package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

func p11KitClient() (string, error) {
	clients, _ := filepath.Glob("/usr/lib/*/pkcs11/p11-kit-client.so")
	if len(clients) == 0 {
		return "", errors.New("p11-kit's client is missing: install the package p11-kit-modules")
	}
	return clients[0], nil
}

// compareWorkers takes the route of docs/ncp.md, on which each process has one call under way at a time.
func compareWorkers(b *bench) error {
	const latency, units = 20 * time.Millisecond, 8
	client, err := p11KitClient()
	if err != nil {
		return err
	}
	card, err := b.card("t2", latency, units)
	if err != nil {
		return err
	}
	remote := *card.Token
	remote.Store = &hsmtest.Store{Module: client}
	var rates []sampler
	for _, entry := range []string{
		tokenEntry(&remote, fmt.Sprint("workers: ", units), fmt.Sprintf("env: [%q]", "P11_KIT_SERVER_ADDRESS=|p11-kit remote "+card.Module)),
		tokenEntry(card.Token),
	} {
		_, calls, err := b.newSigners("providers:\n"+entry, 2*units)
		if err != nil {
			return err
		}
		rates = append(rates, b.rate(calls...))
	}
	r := row{measure: "RSA-2048, a simulated card of 8 units through p11-kit remote, 8 workers", unit: signatures,
		peer: "the simulated card directly", target: 0.8}
	return b.versus(r, rates[0], rates[1])
}

func compareP11Kit(b *bench) error {
	const threads = 16
	client, err := p11KitClient()
	if err != nil {
		return err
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
	theirs, err := b.moduleSigners(client, "P11_KIT_SERVER_ADDRESS=unix:path="+socket, hsmtest.PIN, threads)
	if err != nil {
		return err
	}
	r := row{measure: fmt.Sprintf("RSA-2048, SoftHSM through the PKCS#11 module, %d threads", threads), unit: signatures,
		peer: "p11-kit server", target: 1.3}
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
