package main

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/daemon"
	"github.com/p11accel/p11accel/ipc"
)

// serveFlags override the configuration file, at start and on every reload.
type serveFlags struct {
	cfg, socketMode, socketGroup, stateDir string
}

func newServeCommand(g *globals) *cobra.Command {
	var flags serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the daemon in the foreground",
		Long: `Run the daemon in the foreground. Without --config it reads no file and has
one provider, cpu. SIGHUP reloads the configuration; SIGTERM drains and exits.

A proxy's workers must be able to open the socket: give it their group.`,
		Example: "  p11accel serve --socket-group www-data\n  p11accel serve --config " + config.DefaultFile,
		Args:    argsAsInUse,
		RunE: func(*cobra.Command, []string) error {
			return daemon.Run(daemon.Options{Version: version, ConfigFile: flags.cfg, Load: func() (*config.Config, error) { return flags.load(g) }})
		},
	}
	cmd.Flags().StringVar(&flags.cfg, "config", "", "the configuration `FILE`")
	cmd.Flags().StringVar(&flags.socketMode, "socket-mode", "", "the socket's octal `MODE` (default 0660)")
	cmd.Flags().StringVar(&flags.socketGroup, "socket-group", "", "the socket's `GROUP`")
	cmd.Flags().StringVar(&flags.stateDir, "state-dir", "", "the `FOLDER` for generated and imported keys")
	return cmd
}

func (f *serveFlags) load(g *globals) (cfg *config.Config, err error) {
	if cfg = config.Default(); f.cfg != "" {
		if cfg, err = config.Load(f.cfg); err != nil {
			return nil, err
		}
	}
	if f.socketMode != "" {
		mode, err := strconv.ParseUint(f.socketMode, 8, 9)
		if err != nil {
			return nil, usageError("--socket-mode %q is not an octal mode such as 0660", f.socketMode)
		}
		cfg.SocketMode = os.FileMode(mode)
	}
	cfg.SocketGroup = cmp.Or(f.socketGroup, cfg.SocketGroup)
	cfg.Socket = ipc.ChosenSocket(g.socket, cfg.Socket) // no default: socket activation may supply one
	cfg.StateDir, err = filepath.Abs(cmp.Or(f.stateDir, cfg.StateDir))
	return cfg, err
}
