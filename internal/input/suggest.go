package input

import (
	"strings"
	"unicode"
)

// Nearest returns those of the names that word is most likely a misspelling of,
// or none. Case and punctuation do not count.
func Nearest(word string, names []string) []string {
	const longest = 64 // bounds the work
	typed := letters(word)
	if len(typed) == 0 || len(typed) > longest {
		return nil
	}
	allowed := min(len(typed)/3, 2) // one slip in a short word, and two in a long one
	var nearest []string
	for _, name := range names {
		d := distance(typed, letters(name))
		if d < allowed {
			allowed, nearest = d, nil
		}
		if d == allowed {
			nearest = append(nearest, name)
		}
	}
	return nearest
}

// Similar is [Nearest], or if that finds none, the names that hold word or are
// a part of it.
func Similar(word string, names []string) []string {
	similar := Nearest(word, names)
	if len(similar) > 0 {
		return similar
	}
	typed := letters(word)
	for _, name := range names {
		if known := letters(name); isPartOf(typed, known) || isPartOf(known, typed) {
			similar = append(similar, name)
		}
	}
	return similar
}

// DidYouMean returns the end of a message that suggests the names, each after
// prefix. It is empty if there are none.
func DidYouMean(prefix string, names []string) string {
	if len(names) == 0 {
		return ""
	}
	return "; did you mean " + prefix + strings.Join(names, " or "+prefix) + "?"
}

func letters(s string) []rune {
	var kept []rune
	for _, r := range strings.ToLower(s) {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			kept = append(kept, r)
		}
	}
	return kept
}

func isPartOf(part, whole []rune) bool {
	return len(part) >= 3 && strings.Contains(string(whole), string(part))
}

// distance counts the insertions, deletions, substitutions and swaps of
// neighbours that turn a into b.
func distance(a, b []rune) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					d[i][j] = min(d[i][j], 1+d[i-2][j-2])
				}
			}
		}
	}
	return d[len(a)][len(b)]
}
