package fault

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warpcm/warpcm/internal/input"
)

const (
	maxRules = 64 // each is consulted at every occasion of its point
	maxSpec  = 256
	maxTime  = 24 * time.Hour
)

// Parse reads SPECs that are separated by semicolons or lines:
//
//	POINT[:KEY=VALUE[,KEY=VALUE]...]
//
// Case does not matter, nor do spaces round a word. An empty SPEC and "none" give no rule.
// An error quotes the SPEC, says what is wrong, and ends with an example.
func Parse(text string) ([]Rule, error) {
	var rules []Rule
	for spec := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ';' || r == '\n' }) {
		if spec = strings.TrimSpace(spec); spec == "" || strings.EqualFold(spec, "none") {
			continue
		}
		rule, example, err := parseSpec(strings.ToLower(spec))
		if err == nil && len(rules) == maxRules {
			err = fmt.Errorf("there can be at most %d faults", maxRules)
		}
		if err != nil {
			return nil, fmt.Errorf("bad fault %.80q: %w; for example, %s", spec, err, example)
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// Format returns a text that [Parse] reads as rules.
func Format(rules []Rule) string {
	texts := make([]string, len(rules))
	for i, r := range rules {
		texts[i] = r.Text
	}
	return strings.Join(texts, ";")
}

// parseSpec reads one SPEC in lower case. The example suits its point, if it has one.
func parseSpec(spec string) (r Rule, example string, err error) {
	example = "reg_mr:errno=ENOMEM,nth=3"
	if len(spec) > maxSpec {
		return r, example, fmt.Errorf("it is longer than %d bytes", maxSpec)
	}
	name, settings, _ := strings.Cut(spec, ":")
	g, err := findGrammar(name)
	if err != nil {
		return r, example, err
	}
	r = Rule{Point: g.point, Seed: 1}
	var given, texts []string
	for setting := range strings.SplitSeq(settings, ",") {
		if setting = strings.TrimSpace(setting); setting == "" {
			continue
		}
		key, value, _ := strings.Cut(setting, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		switch keys := strings.Fields(g.keys); {
		case !slices.Contains(keys, key):
			return r, g.example, fmt.Errorf("%s has no key %.32q (it has %s)", g.point, key, strings.Join(keys, ", "))
		case slices.Contains(given, key):
			return r, g.example, fmt.Errorf("%s is given twice", key)
		case strings.Contains(value, "="):
			return r, g.example, errors.New("a comma must separate the settings, and a semicolon the faults")
		}
		if err := r.set(g, key, value); err != nil {
			return r, g.example, fmt.Errorf("%s must be %w, not %.32q", key, err, value)
		}
		given, texts = append(given, key), append(texts, key+"="+strings.Join(strings.Fields(value), ""))
	}
	if r.Failure == (Failure{}) && r.Delay == 0 && g.preset != "" {
		r.Failure, err = findFailure(g.failures, strings.ToLower(g.preset))
	}
	r.Text = strings.TrimSuffix(string(g.point)+":"+strings.Join(texts, ","), ":")
	return r, g.example, errors.Join(err, r.check(given))
}

// findGrammar also takes the name of a C function, and hyphens for underscores.
func findGrammar(name string) (grammar, error) {
	name = strings.TrimSpace(name)
	point := strings.TrimPrefix(strings.TrimPrefix(strings.ReplaceAll(name, "-", "_"), "ibv_"), "rdma_")
	var names []string
	for _, g := range grammars {
		if point == string(g.point) {
			return g, nil
		}
		if rest, ok := strings.CutPrefix(point, string(g.point)); ok && strings.ContainsAny(rest[:1], " \t,=@") {
			return g, fmt.Errorf("a colon must follow %s", g.point)
		}
		names = append(names, string(g.point))
	}
	return grammar{}, fmt.Errorf("%.32q is not something that can fail (those are %s)", name, strings.Join(names, ", "))
}

// set gives a key its value. The error says what the value must be.
func (r *Rule) set(g grammar, key, value string) (err error) {
	switch key {
	case "errno", "status", "event":
		r.Failure, err = findFailure(g.failures, value)
	case "delay":
		r.Delay, err = parseTime(value, 1)
	case "for":
		r.For, err = parseTime(value, 1)
	case "after":
		if g.point == Cut {
			r.Age, err = parseTime(value, 1)
		} else {
			r.After, err = parseTime(value, 0)
		}
	case "nth":
		r.Nth, err = parseCount(value, 1)
	case "every":
		r.Every, err = parseCount(value, 1)
	case "from":
		r.From, err = parseCount(value, 1)
	case "times":
		r.Times, err = parseCount(value, 1)
	case "requests":
		r.Requests, err = parseCount(value, 1)
	case "seed":
		r.Seed, err = parseCount(value, 0)
	case "bytes":
		r.Bytes, err = parseSize(value)
	case "prob":
		r.Prob, err = parseProbability(value)
	}
	return err
}

// check refuses keys that make no sense together.
func (r *Rule) check(given []string) error {
	switch {
	case r.Nth > 0 && (r.Every > 0 || r.From > 0 || r.Times > 0):
		return errors.New("nth names one occasion, so it does not go with every, from or times")
	case r.Prob == 0 && slices.Contains(given, "seed"):
		return errors.New("seed needs prob")
	case r.Point == Cut && r.Age == 0 && r.Requests == 0 && r.Bytes == 0:
		return errors.New("cut needs after, requests or bytes")
	}
	return nil
}

// shortName returns the name of a constant in lower case, without the prefix of its enum.
func shortName(name string) string {
	return strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(name), "ibv_wc_"), "rdma_cm_event_")
}

func findFailure(failures []Failure, value string) (Failure, error) {
	value = shortName(strings.ReplaceAll(value, "-", "_"))
	var names []string
	for _, f := range failures {
		name := shortName(f.Name)
		if value == name || value+"_err" == name {
			return f, nil
		}
		if len(name) == len(f.Name) { // an errno, which is known by its capitals
			name = f.Name
		}
		names = append(names, name)
	}
	return Failure{}, errors.New("one of " + strings.Join(names, ", "))
}

func parseCount(value string, least uint64) (uint64, error) {
	n, err := input.Number(value, least, math.MaxUint64)
	if err != nil {
		return 0, fmt.Errorf("a whole number from %d up", least)
	}
	return n, nil
}

func parseTime(value string, least time.Duration) (time.Duration, error) {
	d, err := input.Duration(value)
	if err != nil || d < least || d > maxTime {
		return 0, errors.New("a time such as 500ms or 2s, above 0 and up to 24h")
	}
	return d, nil
}

func parseSize(value string) (uint64, error) {
	n, err := input.Size(value)
	if err != nil || n < 1 || n > 1<<53 {
		return 0, errors.New("a whole number of bytes above 0, such as 4096, 64k or 1G")
	}
	return uint64(n), nil
}

func parseProbability(value string) (float64, error) {
	number, percent := strings.CutSuffix(value, "%")
	p, _ := strconv.ParseFloat(strings.TrimSpace(number), 64) // an error gives 0 or infinity
	if percent {
		p /= 100
	}
	if p > 0 && p <= 1 {
		return p, nil
	}
	return 0, errors.New("above 0 and up to 1, such as 0.01 or 1%")
}
