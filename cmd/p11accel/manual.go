package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/ipc"
)

// overview is the body of p11accel(1), in Markdown.
const overview = `p11accel is a daemon that holds PKCS#11 sessions to crypto accelerators, does RSA and
cipher work for other programs over a Unix socket, and proves from the device's own
counters that the hardware did it. Programs reach it through an OpenSSL ENGINE, an
OpenSSL provider or a PKCS#11 module.

Start with **p11accel serve**. Then **p11accel status** says how it is doing, **p11accel kstat**
counts its work, and **p11accel verify** says whether hardware did that work.

# FILES
` + config.DefaultFile + `
: The configuration that the systemd unit names.

` + ipc.DefaultSocket + `
: The socket, unless P11ACCEL_SOCKET or --socket names another.

/usr/share/doc/p11accel
: The manual: installing, configuration, proxies and devices.`

// newManualCommand serves the installer, so that the man pages are always the commands' own help.
func newManualCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "manual FOLDER",
		Short:  "Write a man page for each command",
		Hidden: true,
		Args:   argsAsInUse,
		RunE: func(cmd *cobra.Command, args []string) error {
			root := cmd.Root()
			root.Long, root.DisableAutoGenTag = overview, true
			return doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "p11accel " + version, Manual: "p11accel"}, args[0])
		},
	}
}
