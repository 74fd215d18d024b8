package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/internal/service"
)

func newConfigCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{Use: "config", Short: "Work on the configuration file"}
	cmd.AddCommand(newConfigCheckCommand(g), newConfigInitCommand())
	return cmd
}

type checkResult struct {
	File     string          `json:"file"`
	Errors   int             `json:"errors"`
	Warnings int             `json:"warnings"`
	Problems config.Problems `json:"problems"`
}

func newConfigCheckCommand(g *globals) *cobra.Command {
	var file, user string
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Report every problem in a configuration, without a daemon",
		Long: `Report every problem in a configuration and in the keys, PIN files, modules,
users and groups that it names. It needs no daemon and logs in to no token.

As root, it judges each file by the daemon's rights: those of the daemon that
serves this file now, or of p11accel.service, or of the state folder's owner.
For anyone else, it reads files with their own.

It exits 1 if there is an error. Warnings alone do not make it fail.`,
		Example: "  sudo p11accel config check",
		Args:    argsAsInUse,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			var daemon *service.Daemon
			if user != "" {
				if os.Geteuid() != 0 {
					return usageError("--user is for root: run it with sudo, or as that user without --user")
				}
				if daemon, err = service.ForUser(user); err != nil {
					return usageError("--user: %w", err)
				}
			}
			result := checkConfig(file, daemon)
			if g.json {
				err = printJSON(cmd.OutOrStdout(), result)
			} else {
				_, err = fmt.Fprint(cmd.OutOrStdout(), result)
			}
			if err == nil && result.Errors > 0 {
				return &exitError{code: exitFailure}
			}
			return err
		},
	}
	cmd.Flags().StringVar(&file, "config", config.DefaultFile, "the configuration `FILE`")
	cmd.Flags().StringVar(&user, "user", "", "judge files by the rights of this `USER`, if the daemon's cannot be found")
	return g.reports(cmd)
}

func checkConfig(file string, daemon *service.Daemon) checkResult {
	result := checkResult{File: file, Problems: append(config.Problems{}, config.CheckFor(file, daemon)...)}
	for _, p := range result.Problems {
		if p.Warning {
			result.Warnings++
		} else {
			result.Errors++
		}
	}
	return result
}

func (r checkResult) String() string {
	if len(r.Problems) == 0 {
		return plain.Text(r.File) + ": ok\n"
	}
	return fmt.Sprintf("%v\n%s, %s\n", r.Problems, count(r.Errors, "error"), count(r.Warnings, "warning"))
}
