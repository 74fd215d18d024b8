package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/ca"
	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/internal/spawn"
)

type caOptions struct {
	servers, clients []string
	renew, newKey    bool
	days             int
}

type caResult struct {
	Folder     string        `json:"folder"`
	Made       bool          `json:"made"`
	Expires    time.Time     `json:"expires"`
	Identities []ca.Identity `json:"identities"`

	all []ca.Identity // of the folder
}

func newCACommand(g *globals) *cobra.Command {
	var o caOptions
	cmd := g.reports(&cobra.Command{
		Use:   "ca FOLDER",
		Short: "Make a small CA, and identities for a pool's servers and clients",
		Long: `Make a certificate authority in FOLDER unless it has one, issue an identity for
each --server and --client, and print the settings that use them. It needs no
daemon, and never replaces a CA. With no flags it lists the identities.

Each flag takes one identity's names, separated by commas. A server needs the
DNS name or address that clients have in "servers". A client needs a DNS name or
URI that a key's allow.clients lists.

Naming an identity again renews it. It keeps its key, and if you give only its
first name it keeps its other names too. Nothing is ever revoked: to shut a
client out, remove it from allow.clients.`,
		Example: `  p11accel ca fleet --server signer.example.net --client edge1.example.net
  p11accel ca fleet --client edge2.example.net,spiffe://example.net/edge/2
  p11accel ca fleet --renew`,
		Args: argsAsInUse,
		RunE: func(cmd *cobra.Command, args []string) error {
			result, err := o.run(args[0])
			switch {
			case err != nil && len(result.Identities) == 0:
				return err
			case g.json:
				return errors.Join(err, printJSON(cmd.OutOrStdout(), result))
			}
			return errors.Join(err, result.print(cmd.OutOrStdout()))
		},
	})
	cmd.Flags().StringArrayVar(&o.servers, "server", nil, "make or renew a server's identity with these `NAMES`")
	cmd.Flags().StringArrayVar(&o.clients, "client", nil, "make or renew a client's identity with these `NAMES`")
	cmd.Flags().BoolVar(&o.renew, "renew", false, "renew every identity in the folder")
	cmd.Flags().BoolVar(&o.newKey, "new-key", false, "give each renewed identity a new key")
	cmd.Flags().IntVar(&o.days, "days", 365, "how long an identity lasts")
	cmd.MarkFlagsMutuallyExclusive("renew", "server")
	cmd.MarkFlagsMutuallyExclusive("renew", "client")
	return cmd
}

func (o caOptions) subjects() (subjects []ca.Subject, err error) {
	for i, names := range slices.Concat(o.servers, o.clients) {
		role := ca.Client
		if i < len(o.servers) {
			role = ca.Server
		}
		s, err := ca.ParseSubject(role, names)
		if err != nil {
			return nil, usageError("%w", err)
		}
		subjects = append(subjects, s)
	}
	const mostDays = 3650
	switch {
	case o.days < 1 || o.days > mostDays:
		return nil, usageError("--days must be from 1 to %d", mostDays)
	case o.newKey && !o.renew && len(subjects) == 0:
		return nil, usageError("--new-key needs a --server, a --client or --renew")
	}
	return subjects, nil
}

func (o caOptions) run(folder string) (r caResult, err error) {
	subjects, err := o.subjects()
	if err != nil {
		return r, err
	}
	if err := spawn.ProtectMemory(); err != nil {
		return r, err
	}
	authority, err := ca.Open(folder, len(subjects) > 0)
	if err != nil {
		return r, err
	}
	defer authority.Close()
	r = caResult{Folder: folder, Made: authority.Made, Expires: authority.Certificate.NotAfter, Identities: []ca.Identity{}}
	r.all, err = authority.Identities()
	if len(subjects) == 0 { // otherwise, another identity's damage is no reason to refuse these
		if err != nil || !o.renew {
			r.Identities = append(r.Identities, r.all...)
			return r, err
		}
		for _, id := range r.all {
			subjects = append(subjects, id.Subject)
		}
	}
	issued, err := authority.Issue(subjects, ca.Terms{Life: time.Duration(o.days) * 24 * time.Hour, NewKey: o.newKey})
	r.Identities, r.all = append(r.Identities, issued...), append(r.all, issued...)
	return r, err
}

func (r caResult) print(w io.Writer) error {
	if r.Made {
		fmt.Fprintf(w, "Made a CA in %s. Whoever has its ca.key can make a client of any name, so copy that to no host.\n", plain.Text(r.Folder))
	}
	fmt.Fprintf(w, "The CA expires on %s.\n\n", r.Expires.Format(time.DateOnly))
	rows := [][]string{{"ROLE", "NAMES", "EXPIRES", "FOLDER", ""}}
	changed := map[ca.Change]bool{}
	var made []ca.Identity
	for _, id := range r.Identities {
		rows = append(rows, []string{string(id.Role), strings.Join(id.Names, ","), id.Expires.Format(time.DateOnly), id.Folder, string(id.Change)})
		if changed[id.Change] = true; id.Change == ca.Made {
			made = append(made, id)
		}
	}
	if err := printTable(w, rows); err != nil {
		return err
	}
	if changed[ca.Renewed] {
		fmt.Fprint(w, "\nCopy each renewed folder's files over the old ones on its host. The daemon notices by itself.\n")
	}
	if len(made) > 0 {
		printSettings(w, made, r.all)
	}
	return nil
}

const (
	serverSettings = `
On each server, copy its folder and run this in it:

  sudo install -D -o p11accel -m 400 -t /etc/p11accel/server tls.crt tls.key ca.crt

Then add this to its p11accel.yaml:

remote:
  listen: ":9612"
  certificate: /etc/p11accel/server/tls.crt
  key: /etc/p11accel/server/tls.key
  client_ca: /etc/p11accel/server/ca.crt
`
	clientSettings = `
On each client, copy its folder and run this in it:

  sudo install -D -o p11accel -m 400 -t /etc/p11accel/client tls.crt tls.key ca.crt

Then put this in its p11accel.yaml, merged with any providers and keys there:

providers:
  - name: pool
    type: remote
    servers: [%s]
    certificate: /etc/p11accel/client/tls.crt
    key: /etc/p11accel/client/tls.key
    ca: /etc/p11accel/client/ca.crt
  - name: cpu
    type: cpu
keys:
  - remote: "*"

On the servers, add the clients to each key that they may use:

    allow: {clients: [%s]}
`
	dropInSettings = `
Under systemd, each of these hosts also needs the network:

  sudo install -D -m 644 -t /etc/systemd/system/p11accel.service.d /usr/share/p11accel/systemd/remote.conf
  sudo systemctl daemon-reload && sudo systemctl restart p11accel
`
)

func printSettings(w io.Writer, made, all []ca.Identity) {
	var clients []string
	for _, id := range made {
		if id.Role == ca.Client {
			clients = append(clients, strconv.Quote(id.Names[0]))
		}
	}
	if len(clients) < len(made) {
		fmt.Fprint(w, serverSettings)
	}
	if len(clients) > 0 {
		fmt.Fprintf(w, clientSettings, strings.Join(poolAddresses(all), ", "), strings.Join(clients, ", "))
	}
	fmt.Fprint(w, dropInSettings)
}

// poolAddresses returns a name that every server has, or else each one's first.
func poolAddresses(all []ca.Identity) (addresses []string) {
	servers := slices.DeleteFunc(slices.Clone(all), func(id ca.Identity) bool { return id.Role != ca.Server })
	entry := func(name string) string {
		return strconv.Quote(net.JoinHostPort(strings.Replace(name, "*", "HOST", 1), "9612"))
	}
	if len(servers) == 0 {
		return []string{entry("SERVER")}
	}
	for _, name := range servers[0].Names {
		if !slices.ContainsFunc(servers, func(id ca.Identity) bool { return !slices.Contains(id.Names, name) }) {
			return []string{entry(name)}
		}
	}
	for _, id := range servers {
		addresses = append(addresses, entry(id.Names[0]))
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}
