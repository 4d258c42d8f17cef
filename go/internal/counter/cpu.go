// Package counter reads the counters that a page can name.
package counter

// ReadCPUThenLoad reads the CPU's counter after all earlier loads, and then loads a word.
// No fence orders a load after a counter read, so the word's address is made to depend on the ticks.
//
//go:noescape
func ReadCPUThenLoad(word *uint64) (ticks, value uint64)
