package rdmap

// A Budget lends a Conn the memory that it can do without, as transport.Budget explains.
type Budget interface {
	Borrow(n int) bool
	Return(n int)
}

// What a Conn uses if its Budget lends nothing.
const (
	leastOutput = 16 << 10
	leastInput  = 64 << 10 // or one FPDU, which may be a little more
	leastEarly  = 8 << 10
)

// A loan is what a Conn has borrowed for one purpose. Without a budget it covers anything.
type loan struct {
	budget Budget
	size   int
}

// cover raises the loan to at least n bytes, and reports whether it could.
func (l *loan) cover(n int) bool {
	if l.budget == nil || n <= l.size {
		return true
	}
	if !l.budget.Borrow(n - l.size) {
		return false
	}
	l.size = n
	return true
}

// repay ends the loan.
func (l *loan) repay() {
	if l.size > 0 {
		l.budget.Return(l.size)
		l.size = 0
	}
}
