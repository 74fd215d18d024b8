package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/doctor"
	"github.com/p11accel/p11accel/hsm/ossl"
	"github.com/p11accel/p11accel/internal/plain"
)

func newConfigInitCommand() *cobra.Command {
	var options doctor.DraftOptions
	var file string
	var pinFiles, engines, providers []string
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write a configuration for the modules, tokens and counters on this host",
		Long: `Write a working configuration for the modules, tokens and counters on this host,
to standard output or to a new file. It tries no PIN.

A token that needs a PIN takes it from --pin-file, or from NAME.pin beside the
new file. Without either, its entry is written as a comment.

If the host has a device's counters, each token is given a few seconds of work
that needs no PIN, and gets their profile only if that work moves them.`,
		Example: "  p11accel config init --pin-file web=/etc/p11accel/web.pin --config p11accel.yaml",
		Args:    argsAsInUse,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options.PINFiles = map[string]string{}
			for _, setting := range pinFiles {
				label, path, labelled := strings.Cut(setting, "=")
				if !labelled {
					label, path = "", setting
				}
				options.PINFiles[label] = path
			}
			for _, name := range engines {
				options.OpenSSL = append(options.OpenSSL, ossl.Module{Engine: name})
			}
			for _, name := range providers {
				options.OpenSSL = append(options.OpenSSL, ossl.Module{Provider: name})
			}
			if file != "" {
				options.Folder = filepath.Dir(file)
			}
			config, remarks, err := doctor.Draft(cmd.Context(), options)
			if err != nil {
				return err
			}
			for _, remark := range remarks {
				fmt.Fprintln(cmd.ErrOrStderr(), "p11accel:", plain.Text(remark))
			}
			if file != "" {
				return createFile(file, config)
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), config)
			return err
		},
	}
	cmd.Flags().StringVar(&file, "config", "", "the `FILE` to create; one that exists is left alone")
	cmd.Flags().StringArrayVar(&options.Modules, "module", nil, "a PKCS#11 `MODULE` to use, instead of searching")
	cmd.Flags().StringArrayVar(&engines, "engine", nil, "an OpenSSL ENGINE to use, by `ID` or path, instead of searching")
	cmd.Flags().StringArrayVar(&providers, "provider", nil, "an OpenSSL provider to use, by `ID` or path, instead of searching")
	cmd.Flags().StringArrayVar(&pinFiles, "pin-file", nil, "the file with a token's PIN, as `[LABEL=]FILE`")
	return cmd
}

func createFile(path, content string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("%s already exists: move it, or leave --config out to print the configuration", path)
	}
	if err != nil {
		return err
	}
	_, err = f.WriteString(content)
	return errors.Join(err, f.Close())
}
