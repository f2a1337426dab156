package model

import "testing"

// The log has every step, request, fault, ledger and result.
func TestASeedRepeatsItsRun(t *testing.T) {
	eachSeed(t, (*seeds+3)/4, func(t *testing.T, name string, seed uint64) {
		wantSameLog(t, runSeed(t, name, seed), runSeed(t, name, seed))
	})
}

func wantSameLog(t *testing.T, first, second []line) {
	t.Helper()
	for n := range min(len(first), len(second)) {
		if first[n] != second[n] {
			t.Fatalf("line %d of the log was\n%s\nand then\n%s", n, first[n].text, second[n].text)
		}
	}
	if len(first) != len(second) {
		t.Fatalf("the log had %d lines, and then %d", len(first), len(second))
	}
}
