package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/named"
	"github.com/p11accel/p11accel/engine/keyfile"
)

func newKeyRefCommand(g *globals) *cobra.Command {
	var output, certificate, forget string
	var chain bool
	cmd := &cobra.Command{
		Use:   "ref NAME",
		Short: "Write the PEM reference file that stands in for a key in a proxy",
		Long: `Write the PEM reference file that stands in for a key in a proxy.

With -o, the file is written atomically and remembered, so that a renewal rewrites it.
Only a reference or an empty file is ever replaced, and it keeps its owner and mode.`,
		Example: "  p11accel key ref www -o /etc/ssl/www.key\n  p11accel key ref www --certificate fullchain.pem -o /etc/haproxy/certs/www.pem",
		Args:    argsAsInUse,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := refuseEmpty(cmd, "output", "certificate", "forget"); err != nil {
				return err
			}
			if forget != "" && (output+certificate != "" || chain) {
				return usageError("--forget takes no other flag")
			}
			if chain && certificate != "" {
				return usageError("--chain contradicts --certificate: give one of them")
			}
			certificates, err := certificateFlag(certificate, keyfile.Options{})
			if err != nil {
				return err
			}
			return g.withKeys(cmd, func(ctx context.Context, keys named.Keys) error {
				if forget == "" {
					return writeReference(cmd, keys, args[0], output, certificates, chain)
				}
				known, err := keys.Forget(ctx, args[0], forget)
				if err == nil && !known {
					err = fmt.Errorf("%s is not among the references that `p11accel key show %s` lists", forget, args[0])
				}
				return err
			})
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "the `FILE` to write and remember (default: standard output)")
	cmd.Flags().StringVar(&certificate, "certificate", "", "put the key's chain from this `FILE` before the reference, as HAProxy wants it")
	cmd.Flags().BoolVar(&chain, "chain", false, "put the chain that the daemon has for the key before the reference")
	cmd.Flags().StringVar(&forget, "forget", "", "stop rewriting this `FILE`, and leave it as it is")
	return cmd
}

func writeReference(cmd *cobra.Command, keys named.Keys, name, path string, certificates keyfile.Certificates, chain bool) error {
	key, err := keys.Info(cmd.Context(), name)
	if err == nil {
		err = checkSigningKey(name, key.Key)
	}
	if err != nil {
		return err
	}
	if chain {
		if certificates = key.Chain; len(certificates) == 0 {
			return fmt.Errorf("--chain: key %q has no certificate: name its file with --certificate", name)
		}
	}
	if _, err := certificates.For(key.Key); err != nil {
		return fmt.Errorf("--certificate: %w", err)
	}
	if path == "" || path == "-" || path == "/dev/stdout" {
		_, err = cmd.OutOrStdout().Write(keyfile.Reference{}.Rewrite(key.Name, key.SPKI, certificates.Chains(key.Key).At(time.Now())))
		return err
	}
	if err = keys.WriteReference(cmd.Context(), key, path, certificates); errors.Is(err, named.ErrUnremembered) {
		say(cmd.ErrOrStderr(), "warning: %v", err)
		return nil
	}
	return err
}
