package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/speed"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/plain"
)

type speedCommand struct {
	*globals
	options speed.Options
	machine bool
}

func newSpeedCommand(g *globals) *cobra.Command {
	s := &speedCommand{globals: g}
	cmd := &cobra.Command{
		Use:   "speed [flags] [ALGORITHM...]",
		Short: "Measure each provider as `openssl speed` does, and say when offload pays",
		Long: "Measure each provider, by wall time, and say whether its hardware did the work.\n" +
			"Flags take one dash, as in `openssl speed`, or two.\n\nAlgorithms:\n" + speed.Names(),
		Example: "  p11accel speed -multi 24 rsa2048\n  p11accel speed -evp aes-128-gcm -provider card0\n" +
			"  p11accel speed --compare rsa4096\n  p11accel speed --advise",
		// Cobra would read -multi as five letters.
		DisableFlagParsing: true,
		RunE:               s.run,
	}
	flags, o := cmd.Flags(), &s.options
	flags.Bool("elapsed", false, "changes nothing: time is always wall time")
	flags.Float64Var(&o.Seconds, "seconds", 0, "run each test for `S` seconds (default 3, or 1 beside the host)")
	flags.IntVar(&o.Multi, "multi", 0, "use `N` callers (default 1, or beside the host enough to saturate)")
	flags.IntVar(&o.AsyncJobs, "async_jobs", 0, "keep `N` requests in flight for each caller")
	flags.IntVar(&o.Bytes, "bytes", 0, "use only buffers of `N` bytes")
	flags.StringVar(&o.EVP, "evp", "", "measure the cipher or digest `ALG`")
	flags.StringVar(&o.HMAC, "hmac", "", "measure HMAC with `DIGEST`")
	flags.BoolVar(&o.Decrypt, "decrypt", false, "time ciphers' decryption")
	flags.BoolVar(&s.machine, "mr", false, "print OpenSSL's machine-readable lines")
	flags.StringVar(&o.Provider, "provider", "", "measure only the provider `NAME`")
	flags.StringVar(&o.Key, "key", "", "use the named key `NAME` instead of a throwaway one")
	flags.BoolVar(&o.Compare, "compare", false, "set each provider beside the host's OpenSSL")
	flags.BoolVar(&o.Advise, "advise", false, "recommend what to offload, and a cipher order")
	flags.StringVar(&o.AESNI, "aesni", "", "run the host's OpenSSL with AES-NI `on|off|both`")
	return g.reports(cmd)
}

// doubleDashes respells OpenSSL's flags for pflag, and leaves their values alone.
func doubleDashes(flags *pflag.FlagSet, args []string) []string {
	var respelt []string
	isValue := false
	for _, arg := range args {
		if isValue || !strings.HasPrefix(arg, "-") || len(arg) <= len("-h") {
			respelt, isValue = append(respelt, arg), false
			continue
		}
		name := strings.TrimPrefix(arg[1:], "-")
		flag := flags.Lookup(name)
		respelt, isValue = append(respelt, "--"+name), flag != nil && flag.NoOptDefVal == ""
	}
	return respelt
}

func (s *speedCommand) parse(cmd *cobra.Command, args []string) error {
	flags := cmd.Flags()
	flags.AddFlagSet(cmd.InheritedFlags())
	args = doubleDashes(flags, args)
	if err := flags.Parse(args); err != nil {
		if slices.Contains(args, "--engine") {
			return errors.New("-engine is for `openssl speed`: this always measures the daemon, and -provider NAME chooses one of its providers")
		}
		return err
	}
	s.options.Algorithms, s.options.Socket = flags.Args(), s.socketPath()
	for _, name := range []string{"seconds", "multi", "async_jobs", "bytes"} {
		if flags.Changed(name) && flags.Lookup(name).Value.String() == "0" {
			return fmt.Errorf("-%s must be above 0", name)
		}
	}
	if s.machine && (s.json || s.options.Compare || s.options.Advise) {
		return errors.New("-mr is only for the plain tables: --json serves for everything")
	}
	return s.options.Check()
}

func (s *speedCommand) run(cmd *cobra.Command, args []string) error {
	err := s.parse(cmd, args)
	if help, _ := cmd.Flags().GetBool("help"); help {
		return cmd.Help()
	}
	if err != nil {
		return usageError("%w\nRun '%s -help' for usage", err, cmd.CommandPath())
	}
	if term.IsTerminal(int(os.Stderr.Fd())) {
		s.options.Progress = os.Stderr
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt)
	defer stop()
	daemon, err := s.dial(ctx)
	if err != nil {
		return err
	}
	defer daemon.Close()

	report, err := speed.Run(ctx, daemon, s.options)
	if report != nil {
		err = errors.Join(err, s.print(cmd, report))
	}
	switch {
	case ctx.Err() != nil:
		return errors.New("interrupted")
	case errors.Is(err, op.ErrInvalid):
		return usageError("%w", err)
	case err == nil && report.Incomplete:
		return &exitError{code: exitFailure}
	}
	return err
}

func (s *speedCommand) print(cmd *cobra.Command, report *speed.Report) error {
	for _, skip := range report.Skipped {
		what := strings.TrimSpace(skip.Algorithm + " " + skip.Operation)
		fmt.Fprintln(cmd.ErrOrStderr(), plain.Text(fmt.Sprintf("%s was not measured on %s: %s", what, skip.Provider, skip.Reason)))
	}
	if report.Warning != "" {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning:", report.Warning)
	}
	switch {
	case s.json:
		return printJSON(cmd.OutOrStdout(), report)
	case s.machine:
		report.WriteMachine(cmd.OutOrStdout())
	default:
		report.Write(cmd.OutOrStdout(), s.options)
	}
	return nil
}
