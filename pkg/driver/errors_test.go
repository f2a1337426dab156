package driver_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/status"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

func FuzzErrorKeepsItsCodeForMCM(f *testing.F) {
	for _, message := range []string{"", "plain", "a [b] [c [d]]", "open [", "] code = [NotFound] message = [", "]]][[[", "\xff[\xc3"} {
		f.Add(uint8(codes.Internal), message)
	}
	f.Fuzz(func(t *testing.T, number uint8, message string) {
		code := codes.Code(number)%codes.Uninitialized + 1
		read, ok := status.FromError(driver.Errorf(code, "%s", message))
		if !ok || read.Code() != code {
			t.Fatalf("MCM reads %v for %v", read.Code(), code)
		}
		round := strings.NewReplacer("[", "(", "]", ")")
		if round.Replace(read.Message()) != round.Replace(strings.ToValidUTF8(message, "\uFFFD")) {
			t.Fatalf("MCM reads the message %q", read.Message())
		}
	})
}

func TestOnlyUnmatchedBracketsChange(t *testing.T) {
	read, _ := status.FromError(driver.Errorf(codes.Internal, "a] disks[0] [b"))
	if want := "a) disks[0] (b"; read.Message() != want {
		t.Errorf("got %q, want %q", read.Message(), want)
	}
}

func TestCodeOf(t *testing.T) {
	for want, err := range map[codes.Code]error{
		codes.OK:            nil,
		codes.NotFound:      fmt.Errorf("look up: %w", driver.Errorf(codes.NotFound, "gone")),
		codes.Uninitialized: fmt.Errorf("look up: %w", status.Error(codes.Uninitialized, "new")),
		codes.Internal:      errors.New("the cloud said code = [NotFound] message = [x]"),
	} {
		if got := driver.CodeOf(err); got != want {
			t.Errorf("%v: got %v, want %v", err, got, want)
		}
	}
}

func TestWriteEach(t *testing.T) {
	var fault, deferred error = &driver.Fault{Reason: driver.InvalidTag}, &driver.Deferred{On: "a limit"}
	for name, c := range map[string]struct {
		admit         error
		answers, want []error
	}{
		"a fault fails only its change": {nil, []error{nil, fault, nil}, []error{nil, fault, nil}},
		"a throttle stops the rest":     {nil, []error{nil, deferred}, []error{nil, deferred, deferred}},
		"nothing is sent unadmitted":    {deferred, nil, []error{deferred, deferred, deferred}},
	} {
		t.Run(name, func(t *testing.T) {
			sent := 0
			got := driver.WriteEach(make([]driver.Change, 3), func() error { return c.admit }, func(driver.Change) error {
				sent++
				return c.answers[sent-1]
			})
			if !slices.Equal(got, c.want) || sent != len(c.answers) {
				t.Errorf("%d writes gave %v", sent, got)
			}
		})
	}
}
