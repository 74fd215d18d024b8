package main

import (
	"encoding/xml"
	"slices"
	"strings"
	"testing"
)

var sample = report{machine: "Acme <9000>", rows: []row{
	{measure: "fast", unit: "op/s", peer: "A & B", target: 1.6, ours: samples{2100, 1900, 2000}, theirs: samples{1000, 1000, 1000}},
	{measure: "nearly", unit: "op/s", peer: "it", target: 0.9, ours: samples{899}, theirs: samples{1000}},
	{measure: "costly", unit: "µs", peer: "it", lowerIsBetter: true, target: 0.45, ours: samples{30, 50}, theirs: samples{20, 20}},
	{measure: "absent", unit: "op/s", peer: "it", target: 3, unmeasured: needsIFMA},
	{measure: "small", unit: "MB", lowerIsBetter: true, target: 40, ours: samples{21.04}},
}}

func TestTable(t *testing.T) {
	const want = `| fast | 2,000 op/s | A & B | 1,000 op/s | 2.00 ±0.12 | ≥ 1.6 | met |
| nearly | 899 op/s | it | 1,000 op/s | 0.8990 | ≥ 0.9 | **missed** |
| costly | 40 µs | it | 20 µs | 1.94 ±0.99 | ≤ 0.45 | **missed** |
| absent |  | it |  |  | ≥ 3 | not measured: this CPU has no IFMA |
| small | 21 MB |  |  |  | ≤ 40 MB | met |
`
	var got strings.Builder
	sample.writeTable(&got)
	if !strings.HasSuffix(got.String(), want) {
		t.Errorf("got\n%s", &got)
	}
}

func TestChartShowsLosses(t *testing.T) {
	var svg strings.Builder
	sample.writeChart(&svg)
	var chart struct {
		Bars []struct {
			Fill string `xml:"fill,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(svg.String()), &chart); err != nil {
		t.Fatal(err)
	}
	var fills []string
	for _, bar := range chart.Bars[1:] {
		fills = append(fills, bar.Fill)
	}
	if want := []string{aheadColour, behindColour, behindColour}; !slices.Equal(fills, want) {
		t.Errorf("bars are %v, want %v", fills, want)
	}
}

func TestInterleaveTakesTurnsToGoFirst(t *testing.T) {
	var clock float64
	tick := func() (float64, error) { clock++; return clock, nil }
	all, err := (&bench{rounds: 3}).interleave(tick, tick)
	if err != nil || !slices.Equal(all[0], samples{1, 4, 5}) || !slices.Equal(all[1], samples{2, 3, 6}) {
		t.Errorf("got %v, %v", all, err)
	}
}
