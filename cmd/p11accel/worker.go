package main

import (
	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/hsm"
	"github.com/p11accel/p11accel/ipc/worker"
)

func newWorkerCommand() *cobra.Command {
	return &cobra.Command{
		Use:    worker.Command,
		Short:  "Run a PKCS#11 or OpenSSL module for the daemon, which starts this itself",
		Hidden: true,
		Args:   argsAsInUse,
		RunE:   func(*cobra.Command, []string) error { return hsm.Serve() },
	}
}
