package parallel

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func numbered(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf("ns%03d", i))
	}
	return names
}

func TestWalkReportsInOrderAndGoesOnAfterAFailure(t *testing.T) {
	names, lastStarted := numbered(20), make(chan struct{})
	var reported []string
	Walk(t.Context(), names, Options{}, func(_ context.Context, namespace string) (string, error) {
		switch namespace {
		case names[0]:
			<-lastStarted
			return namespace, errors.New("broken")
		case names[len(names)-1]:
			close(lastStarted)
		}
		return namespace, nil
	}, func(namespace, result string, err error) {
		if reported = append(reported, result); result != namespace || (err != nil) != (namespace == names[0]) {
			t.Errorf("%s was reported with %q, %v", namespace, result, err)
		}
	})
	if !slices.Equal(reported, names) {
		t.Errorf("the order was %v", reported)
	}
}

func TestHangingNamespaceHoldsUpNeitherTheOthersNorTheirMemory(t *testing.T) {
	names, othersReported := numbered(200), make(chan struct{})
	var reported []string
	var held atomic.Int32
	Walk(t.Context(), names, Options{}, func(_ context.Context, namespace string) (bool, error) {
		if n := held.Add(1); n > maxWaiting+walkers {
			t.Errorf("%d results are held at once", n)
		}
		if namespace == names[0] {
			<-othersReported
		}
		return true, nil
	}, func(namespace string, _ bool, _ error) {
		held.Add(-1)
		if reported = append(reported, namespace); len(reported) == len(names)-1 {
			close(othersReported)
		}
	})
	if slices.Sort(reported); !slices.Equal(reported, names) {
		t.Errorf("reported %v", reported)
	}
}

func TestWalkGivesUpOnANamespaceAtTheTimeout(t *testing.T) {
	var failures []string
	Walk(t.Context(), numbered(1), Options{Timeout: time.Millisecond}, func(ctx context.Context, _ string) (bool, error) {
		<-ctx.Done()
		return false, ctx.Err()
	}, func(_ string, _ bool, err error) { failures = append(failures, fmt.Sprint(err)) })
	if len(failures) != 1 || !strings.HasPrefix(failures[0], "gave up after 1ms") {
		t.Errorf("got %q", failures)
	}
}
