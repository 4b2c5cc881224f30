// Package chart draws the benchmark's line charts as SVG.
package chart

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"strconv"
)

// A Chart has a logarithmic X axis with at least two ticks, and a point of each
// series at each tick. All values are above zero.
type Chart struct {
	Title, XTitle string
	X             []Tick
	LogY          bool // otherwise the Y axis starts at zero
	Series        []Series
}

// A Tick is a labelled place on an axis.
type Tick struct {
	At    float64
	Label string
}

// A Series is one line.
type Series struct {
	Name, Color string
	Points      []Point
}

// A Point is a value with its spread.
type Point struct{ Low, Y, High float64 }

// The picture's size, and the edges of the plotting area.
const (
	width, height = 760, 380
	left, right   = 60, 560
	top, bottom   = 50, 320
)

// SVG returns the picture. It has its own background, to suit dark pages too.
func (c Chart) SVG() []byte {
	var b bytes.Buffer
	text := func(x, y float64, anchor, s string) {
		fmt.Fprintf(&b, `<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>`+"\n", x, y, anchor, html.EscapeString(s))
	}
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="sans-serif" font-size="13" fill="#222">`+"\n", width, height)
	fmt.Fprintf(&b, `<title>%s</title>
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="%d" y="28" font-size="15" font-weight="bold">%[1]s</text>`+"\n", html.EscapeString(c.Title), left)

	const inset = 20 // keeps the end points off the edges
	yTicks := c.yTicks()
	x, y := scale(c.X, true, left+inset, right-inset), scale(yTicks, c.LogY, bottom, top)
	for _, t := range yTicks {
		fmt.Fprintf(&b, `<path d="M%d %.1fH%d" stroke="#ddd"/>`+"\n", left, y(t.At), right)
		text(left-8, y(t.At)+4, "end", t.Label)
	}
	for _, t := range c.X {
		text(x(t.At), bottom+20, "middle", t.Label)
	}
	text((left+right)/2, bottom+44, "middle", c.XTitle)

	for i, s := range c.Series {
		fmt.Fprintf(&b, `<g stroke="%s" fill="%[1]s">`+"\n", html.EscapeString(s.Color))
		var line string
		for j, p := range s.Points {
			at := x(c.X[j].At)
			line += fmt.Sprintf("%.1f,%.1f ", at, y(p.Y))
			fmt.Fprintf(&b, `<path d="M%.1f %.1fV%.1f"/><circle cx="%.1[1]f" cy="%.1[4]f" r="3"/>`+"\n", at, y(p.Low), y(p.High), y(p.Y))
		}
		legend := top + 10 + 24*i
		fmt.Fprintf(&b, `<polyline points="%s" fill="none" stroke-width="2"/>
<path d="M%d %dh22" stroke-width="3"/>
</g>`+"\n", line, right+16, legend)
		text(right+44, float64(legend)+4, "start", s.Name)
	}
	b.WriteString("</svg>\n")
	return b.Bytes()
}

// scale returns the function that maps the range of ticks onto from..to.
func scale(ticks []Tick, logarithmic bool, from, to float64) func(float64) float64 {
	f := func(v float64) float64 { return v }
	if logarithmic {
		f = math.Log
	}
	low, high := f(ticks[0].At), f(ticks[len(ticks)-1].At)
	return func(v float64) float64 { return from + (to-from)*(f(v)-low)/(high-low) }
}

// yTicks returns round values that enclose every point.
func (c Chart) yTicks() []Tick {
	low, high := math.Inf(1), 0.0
	for _, s := range c.Series {
		for _, p := range s.Points {
			low, high = min(low, p.Low), max(high, p.High)
		}
	}
	var ticks []Tick
	add := func(v float64) { ticks = append(ticks, Tick{v, strconv.FormatFloat(v, 'f', -1, 32)}) }
	if c.LogY {
		for i := roundBelow(low); i <= roundBelow(high)+1; i++ {
			add(round(i))
		}
		return ticks
	}
	step := round(roundBelow(high / 3))
	for i := range int(high/step) + 2 {
		add(float64(i) * step)
	}
	return ticks
}

// round returns the ith of ... 0.5, 1, 2, 5, 10 ..., where the 0th is 1.
func round(i int) float64 {
	digit := (i%3 + 3) % 3
	return []float64{1, 2, 5}[digit] * math.Pow10((i-digit)/3)
}

// roundBelow returns the index of the largest round value that is at most v.
func roundBelow(v float64) int {
	i := 3 * int(math.Ceil(math.Log10(v)))
	for round(i) > v {
		i--
	}
	return i
}
