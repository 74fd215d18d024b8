package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/p11accel/p11accel/ipc/control"
)

// namedClients is how many of the busiest clients status names.
const namedClients = 50

func serverTable(s control.DaemonStatus) [][]string {
	rows := [][]string{{"PROVIDER", "SERVER", "STATE", "KEYS", "OPERATIONS", "FAILURES", "VERDICT", "NAME"}}
	for _, p := range s.Providers {
		for _, server := range p.Servers {
			rows = append(rows, []string{p.Name, server.Address, server.Condition(), fmt.Sprint(server.Keys),
				fmt.Sprint(server.Operations), fmt.Sprint(server.Failures), server.Verdict(), server.Name})
		}
	}
	return rows
}

func clientTable(s control.DaemonStatus) [][]string {
	rows := [][]string{{"CLIENT", "FROM", "CONNECTIONS", "OPERATIONS", "FAILURES", "EXPIRES"}}
	if s.Remote == nil {
		return rows
	}
	clients := slices.SortedStableFunc(slices.Values(s.Remote.Clients), func(a, b control.Client) int {
		return cmp.Or(cmp.Compare(b.Failures, a.Failures), cmp.Compare(b.Operations, a.Operations))
	})
	for _, c := range clients[:min(len(clients), namedClients)] {
		rows = append(rows, []string{c.Name, strings.Join(c.Addresses, ", "), fmt.Sprint(c.Connections),
			fmt.Sprint(c.Operations), fmt.Sprint(c.Failures), c.Expires.UTC().Format(time.RFC3339)})
	}
	if more := len(clients) - namedClients; more > 0 {
		rows = append(rows, []string{"...", "", "", "", "", count(more, "more client") + ": see `p11accel status --json`"})
	}
	return rows
}
