package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
)

// The chart's geometry, in pixels.
const (
	chartWidth, margin     = 900, 24
	barsLeft, barsWidth    = 190, 440
	headHeight, panelSpace = 76, 62
	rowHeight, barHeight   = 24, 16
)

// drawChart draws each row's ratio as a bar, with a mark for its target.
func drawChart(outcomes []outcome, machine string) []byte {
	height, widest := headHeight, 1.0
	for _, o := range outcomes {
		height += panelSpace + len(o.rows)*rowHeight
		for _, r := range o.rows {
			widest = math.Ceil(max(widest, r.ratio(), o.targets.of(r.workload)))
		}
	}
	c := &chart{pixelsPerUnit: barsWidth / widest}
	fmt.Fprintf(c, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" height="%[2]d" font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">`+"\n", chartWidth, height)
	fmt.Fprintln(c, `<rect width="100%" height="100%" fill="#fff"/>`)
	c.text(margin, 32, `font-size="18" font-weight="600"`, "rocedisk's speed as a multiple of its peer's")
	c.text(margin, 54, `fill="#59636e"`, "Blue is faster than the peer, orange slower; the black mark is the target. "+machine+".")
	top := headHeight
	for _, o := range outcomes {
		c.panel(o, top, int(widest))
		top += panelSpace + len(o.rows)*rowHeight
	}
	fmt.Fprintln(c, "</svg>")
	return c.Bytes()
}

type chart struct {
	bytes.Buffer
	pixelsPerUnit float64
}

func (c *chart) x(ratio float64) int { return barsLeft + int(math.Round(ratio*c.pixelsPerUnit)) }

func (c *chart) text(x, y int, attributes, text string) {
	fmt.Fprintf(c, `<text x="%d" y="%d" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(text))
}

func (c *chart) box(x, y, width, height int, colour string) {
	fmt.Fprintf(c, `<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/>`+"\n", x, y, width, height, colour)
}

func (c *chart) panel(o outcome, top, widest int) {
	c.text(margin, top+14, `font-weight="600"`, o.title+", against "+o.peerTitle)
	top += 24
	bottom := top + len(o.rows)*rowHeight
	for unit := 0; unit <= widest; unit += 1 + widest/12 {
		c.box(c.x(float64(unit)), top, 1, bottom-top, "#d1d9e0")
		c.text(c.x(float64(unit)), bottom+14, `text-anchor="middle" font-size="11" fill="#59636e"`, fmt.Sprintf("%dx", unit))
	}
	for i, r := range o.rows {
		y, colour := top+i*rowHeight+(rowHeight-barHeight)/2, "#2f6fb7"
		if r.ratio() < 1 {
			colour = "#d9822b"
		}
		c.text(barsLeft-10, y+13, `text-anchor="end"`, r.workload.String())
		c.box(barsLeft, y, c.x(r.ratio())-barsLeft, barHeight, colour)
		if target := o.targets.of(r.workload); target > 0 {
			c.box(c.x(target)-1, y-3, 3, barHeight+6, "#1f2328")
		}
		c.text(barsLeft+barsWidth+56, y+13, `text-anchor="end" font-weight="600"`, fmt.Sprintf("%.2fx", r.ratio()))
		c.text(barsLeft+barsWidth+68, y+13, `fill="#59636e"`,
			r.workload.speed(r.subject.median(sample.rate))+" against "+r.workload.number(r.peer.median(sample.rate)))
	}
}
