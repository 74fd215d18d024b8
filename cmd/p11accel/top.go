package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/top"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc/control"
)

func newTopCommand(g *globals) *cobra.Command {
	var interval time.Duration
	var frames int
	cmd := g.reports(&cobra.Command{
		Use:   "top",
		Short: "Watch each provider's rates, latency and verdict, the busiest keys, and who is calling",
		Long: `Watch each provider's rates, latency and verdict, the busiest keys, and who is calling. q quits.

Each mark in a history is one interval. The verdict's marks are its first letter,
or ! while the provider was not up. With --count or --json, or when the output is
not a terminal, frames are printed one after another.`,
		Args: argsAsInUse,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if interval < 100*time.Millisecond || frames < 1 {
				return usageError("--interval must be at least 100ms, and --count at least 1")
			}
			source := func(ctx context.Context) (top.Look, error) {
				status, err := ask(ctx, g, control.Status, control.None{})
				status.Callers = slices.DeleteFunc(status.Callers, func(c control.Caller) bool { return c.PID == os.Getpid() })
				look := top.Look{DaemonStatus: status}
				if err == nil {
					if look.Keys, err = ask(ctx, g, control.ListKeyUse, control.None{}); errors.Is(err, op.ErrUnsupported) {
						err = nil // an older daemon counts no keys
					}
				}
				return look, err
			}
			first, err := source(cmd.Context())
			if err != nil {
				return err
			}
			if !g.json && !cmd.Flags().Changed("count") && term.IsTerminal(int(os.Stdout.Fd())) {
				return top.Watch(cmd.Context(), os.Stdin, os.Stdout, source, interval)
			}
			var history top.History
			history.Add(first, time.Now())
			for range frames {
				time.Sleep(interval)
				status, err := source(cmd.Context())
				if err == nil {
					err = printFrame(g, history.Add(status, time.Now()))
				}
				if err != nil {
					return err
				}
			}
			return nil
		},
	})
	cmd.Flags().DurationVar(&interval, "interval", time.Second, "the time between frames")
	cmd.Flags().IntVar(&frames, "count", 1, "print this many frames and exit")
	return cmd
}

func printFrame(g *globals, frame top.Frame) error {
	if g.json {
		return jsonEncoder(os.Stdout).Encode(frame)
	}
	screen := top.ScreenOf(os.Stdout)
	screen.Height = 0
	_, err := fmt.Println(strings.Join(screen.Render(frame), "\n") + "\n")
	return err
}
