package top

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/ipc/control"
)

// Server is one of a pool's servers in a Frame.
type Server struct {
	Provider string `json:"provider"`
	control.Server
	Rate        float64 `json:"operations_per_second"`
	FailureRate float64 `json:"failures_per_second"`
}

// Client is another host's part of a Frame.
type Client struct {
	control.Client
	Rate        float64 `json:"operations_per_second"`
	FailureRate float64 `json:"failures_per_second"`
}

func serversSince(now, before control.ProviderStatus, rate func(is, was uint64) float64) (servers []Server) {
	for _, is := range now.Servers {
		was := find(before.Servers, func(s control.Server) bool { return s.Address == is.Address })
		servers = append(servers, Server{now.Name, is, rate(is.Operations, was.Operations), rate(is.Failures, was.Failures)})
	}
	return servers
}

// clientsSince puts the busiest first.
func clientsSince(now, before *control.Service, rate func(is, was uint64) float64) (clients []Client) {
	if now == nil {
		return nil
	}
	earlier := map[string]control.Client{}
	for _, c := range cmp.Or(before, now).Clients {
		earlier[c.Name] = c
	}
	for _, is := range now.Clients {
		was := earlier[is.Name]
		clients = append(clients, Client{is, rate(is.Operations, was.Operations), rate(is.Failures, was.Failures)})
	}
	slices.SortStableFunc(clients, func(a, b Client) int {
		return cmp.Or(cmp.Compare(b.Rate+b.FailureRate, a.Rate+a.FailureRate), cmp.Compare(b.Operations, a.Operations))
	})
	return clients
}

func (s Screen) serverTable(servers []Server) []string {
	if len(servers) == 0 {
		return nil
	}
	rows := [][]string{{"SERVER", ">OPS/S", "STATE", "VERDICT", ">FAIL/S", ">RUNNING", "PROVIDER"}}
	for _, v := range servers {
		rows = append(rows, []string{v.Address, amount(v.Rate), v.Condition(), v.Verdict(), amount(v.FailureRate), fmt.Sprint(v.Running), v.Provider})
	}
	return append([]string{""}, s.table(rows, 3)...)
}

func (s Screen) clientTable(clients []Client) []string {
	if len(clients) == 0 {
		return nil
	}
	rows := [][]string{{"CLIENT", ">OPS/S", ">FAIL/S", "FROM", ">CONNECTIONS", ">TOTAL", ">FAILED"}}
	for _, c := range clients {
		name := c.Name
		if cut := len(name) - (widestCell - 3); strings.Contains(name, "://") && len(name) > widestCell { // URIs differ at the end
			name = "..." + name[cut:]
		}
		rows = append(rows, []string{name, amount(c.Rate), amount(c.FailureRate), strings.Join(c.Addresses, ","),
			fmt.Sprint(c.Connections), fmt.Sprint(c.Operations), fmt.Sprint(c.Failures)})
	}
	return append([]string{""}, s.table(rows, 4)...)
}
