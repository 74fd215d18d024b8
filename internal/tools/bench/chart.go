package main

import (
	"fmt"
	"html"
	"io"
	"math"
	"slices"
)

// The chart's layout, in pixels.
const (
	chartWidth  = 1040
	labelsRight = 480
	plotLeft    = 495
	plotRight   = 880
	plotTop     = 120
	rowHeight   = 34
)

const (
	aheadColour  = "#1b6ca8"
	behindColour = "#d9822b"
	inkColour    = "#1f2328"
	mutedColour  = "#59636e"
)

// lead turns a ratio so that above 1 is always to p11accel's credit.
func (r row) lead(ratio float64) float64 {
	if r.lowerIsBetter {
		return 1 / ratio
	}
	return ratio
}

// An axis spans two powers of two, by their exponents.
type axis struct{ low, high float64 }

func newAxis(rows []row) axis {
	a := axis{-1, 1}
	for _, r := range rows {
		for _, ratio := range r.plotted() {
			a.low = min(a.low, math.Floor(math.Log2(r.lead(ratio))))
			a.high = max(a.high, math.Ceil(math.Log2(r.lead(ratio))))
		}
	}
	return a
}

func (r row) plotted() []float64 {
	switch {
	case r.unmeasured != "":
		return nil
	case r.target == 0:
		return []float64{r.score()}
	}
	return []float64{r.score(), r.target}
}

func (a axis) x(lead float64) float64 {
	return plotLeft + (plotRight-plotLeft)*(math.Log2(lead)-a.low)/(a.high-a.low)
}

// writeChart draws a bar for each row that has a peer, from the line of equal
// speed. The scale is logarithmic, so that a loss looks as large as its inverse.
func (r report) writeChart(w io.Writer) {
	rows := slices.DeleteFunc(slices.Clone(r.rows), func(r row) bool { return r.peer == "" })
	a, bottom := newAxis(rows), plotTop+rowHeight*len(rows)
	fmt.Fprintf(w, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif">`+"\n", chartWidth, bottom+16)
	fmt.Fprintln(w, `<title>p11accel against its peers</title><rect width="100%" height="100%" fill="#fff"/>`)
	text(w, 16, 28, 18, "start", inkColour, "p11accel against its peers")
	text(w, 16, 48, 12, "start", mutedColour, r.machine)
	text(w, 16, 65, 12, "start", mutedColour, r.method()+" A black mark is the target.")
	text(w, a.x(1)-10, plotTop-28, 12, "end", behindColour, "← worse")
	text(w, a.x(1)+10, plotTop-28, 12, "start", aheadColour, "better →")
	text(w, plotRight+24, plotTop-8, 11, "start", mutedColour, "ratio (target)")
	for power := a.low; power <= a.high; power++ {
		x, colour := a.x(math.Exp2(power)), "#e1e4e8"
		if power == 0 {
			colour = mutedColour
		}
		fmt.Fprintf(w, `<path d="M%.1f %dV%d" stroke="%s"/>`+"\n", x, plotTop, bottom, colour)
		text(w, x, plotTop-8, 11, "middle", mutedColour, fmt.Sprint(math.Exp2(math.Abs(power)), "×"))
	}
	for i, row := range rows {
		row.draw(w, a, plotTop+rowHeight*i)
	}
	fmt.Fprintln(w, "</svg>")
}

func (r row) draw(w io.Writer, a axis, top int) {
	against := "against " + r.peer
	if r.lowerIsBetter {
		against += "; lower is better"
	}
	text(w, labelsRight, top+15, 12, "end", inkColour, r.measure)
	text(w, labelsRight, top+28, 10, "end", mutedColour, against)
	if r.unmeasured != "" {
		text(w, a.x(1)+8, top+22, 11, "start", mutedColour, r.result())
		return
	}
	from, to, colour := a.x(1), a.x(r.lead(r.score())), aheadColour
	if to < from {
		from, to, colour = to, from, behindColour
	}
	fmt.Fprintf(w, `<rect x="%.1f" y="%d" width="%.1f" height="16" fill="%s"/>`+"\n", from, top+10, max(to-from, 1), colour)
	label := r.ratioText()
	if r.target != 0 {
		fmt.Fprintf(w, `<path d="M%.1f %dv24" stroke="#000" stroke-width="2"/>`+"\n", a.x(r.lead(r.target)), top+6)
		label += " (" + r.targetText() + ")"
		if !r.met() {
			label += " missed"
		}
	}
	text(w, plotRight+24, top+22, 11, "start", inkColour, label)
}

func text(w io.Writer, x float64, y, size int, anchor, colour, content string) {
	fmt.Fprintf(w, `<text x="%.1f" y="%d" font-size="%d" text-anchor="%s" fill="%s">%s</text>`+"\n",
		x, y, size, anchor, colour, html.EscapeString(content))
}
