package main

import (
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/doctor"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
)

// A stepObject is the JSON form of a step of doctor or of the demo.
type stepObject struct {
	Step    cmerr.Phase   `json:"step"`
	Status  doctor.Status `json:"status"`
	Elapsed int64         `json:"elapsed_us"`
	Advice  string        `json:"advice"`
	Detail  string        `json:"detail"`
	Causes  []string      `json:"causes,omitempty"`
	Error   *errorObject  `json:"error,omitempty"`
}

// stepIndent is the width of the columns before a step's text.
const stepIndent = 26

func (a *app) printStep(status doctor.Status, name string, elapsed time.Duration, text string) {
	mark := map[doctor.Status]ui.Styled{doctor.OK: ui.Good("ok"), doctor.Warn: ui.Warn("warn"), doctor.Fail: ui.Bad("FAIL")}[status]
	took := "-"
	if elapsed > 0 {
		took = ui.Duration(elapsed)
	}
	lines := a.out.Fit(text, stepIndent)
	a.out.Linef("%-4s  %-9s  %7s  %s", mark, name, ui.Dim(took), lines[0])
	for _, line := range lines[1:] {
		a.out.Linef("%*s%s", stepIndent, "", line)
	}
}

func (a *app) printIndented(style func(string) ui.Styled, text string) {
	for _, line := range a.out.Fit(text, stepIndent) {
		a.out.Linef("%*s%s", stepIndent, "", style(line))
	}
}
