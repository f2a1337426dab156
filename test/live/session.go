package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/cli/check"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/conformance"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/driver/rpc"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// mostVMs is an upper bound on what the suite creates. A test holds the suite to it.
const mostVMs = 35

// firstCheck creates and deletes one VM. It runs alone before the others, because a cloud may not say whether
// credentials can delete a VM until there is one, and one VM is easier to delete by hand than thirty.
const firstCheck = "a new VM is found and initialized"

const warning = `
The conformance suite will now create VMs in this %[2]s account: first one, and once that is deleted, up to %[1]d at once.
Each has the disks and NICs of the MachineClass %[3]s, and a name that starts with "conformance-".
The suite changes their tags and then deletes them, also if you interrupt it. It writes to no other resource.
The cloud will charge for them, and they count against its quotas.

A running MCM whose class has the same cluster tags would delete these VMs as orphans, so use tags of their own.

`

type session struct {
	file, only string
	agreed     bool
	// patience is as in conformance.Config.
	patience time.Duration
	driver   *router.Router
	in       io.Reader
	out      io.Writer

	class  *v1alpha1.MachineClass
	secret *corev1.Secret
}

func (s *session) run(ctx context.Context) (err error) {
	if s.class, s.secret, err = readClass(s.file); err != nil {
		return err
	}
	if err := s.checkAccess(ctx); err != nil {
		return fmt.Errorf("%w; nothing was created", err)
	}
	fmt.Fprintf(s.out, warning, mostVMs, tags.Printable(s.class.Provider), tags.Quote(s.class.Name))
	if !s.agreed && !s.ask(ctx) {
		return errors.New("the answer was not yes, so nothing was created")
	}
	return s.runSuite(ctx)
}

func (s *session) sayf(format string, args ...any) {
	fmt.Fprintln(s.out, tags.Printable(driver.Redact(fmt.Sprintf(format, args...), s.secret.Data)))
}

func (s *session) checkAccess(ctx context.Context) error {
	credentials := &corev1.Secret{Data: maps.Clone(s.secret.Data)}
	delete(credentials.Data, driver.UserDataKey)
	account := check.Credentials(ctx, s.driver, driver.AccessRequest{Secret: credentials, Pools: []driver.Pool{check.PoolOfClass(s.class)}})
	report := check.NewReport(check.Formats[0], s.out)
	report.Add(&check.Namespace{Name: s.class.Namespace, Accounts: []check.Account{account}})
	summary, err := report.Close()
	// The run itself tests what the check cannot.
	if err == nil && (!summary.Answered() || summary.Findings > 0) {
		return errors.New("the credentials did not pass the check")
	}
	return err
}

func (s *session) ask(ctx context.Context) bool {
	fmt.Fprint(s.out, `Type "yes" to go on: `)
	answer := make(chan string, 1)
	// A read of a terminal cannot be cancelled.
	go func() {
		line, _ := bufio.NewReader(s.in).ReadString('\n')
		answer <- line
	}()
	select {
	case line := <-answer:
		return strings.EqualFold(strings.TrimSpace(line), "yes")
	case <-ctx.Done():
		return false
	}
}

func (s *session) runSuite(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "live")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	listener, err := net.Listen("unix", filepath.Join(dir, "driver.sock"))
	if err != nil {
		return err
	}
	launches := newLaunches(s.driver)
	server := rpc.NewServer(launches)
	go func() { _ = server.Serve(listener) }()

	s.sayf("Running the conformance suite.")
	announced := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(announced)
		s.sayf("Interrupted. Deleting the VMs, which can take some minutes.")
	})
	config := conformance.Config{Address: "unix://" + listener.Addr().String(), Class: s.class, Secret: s.secret, Patience: s.patience, Only: firstCheck}
	results, suiteErr := conformance.Check(ctx, config)
	if suiteErr == nil && results[0].Err == nil && ctx.Err() == nil && s.only != firstCheck {
		config.Only = s.only
		results, suiteErr = conformance.Check(ctx, config)
	}
	if stop() {
		suiteErr = errors.Join(suiteErr, s.report(results))
	} else {
		<-announced
		s.sayf("Waiting for the launches that are still under way.")
		suiteErr = errors.New("interrupted")
	}
	server.GracefulStop()

	left := launches.deleteAll(context.WithoutCancel(ctx), s.class, s.secret)
	for _, failure := range left {
		s.sayf("MAY BE LEFT IN THE CLOUD: %v", failure)
	}
	if len(left) > 0 {
		return errors.New("not everything could be deleted; delete the VMs named above by hand, with their disks and NICs")
	}
	s.sayf("Every VM whose launch succeeded has been deleted.")
	return suiteErr
}

func (s *session) report(results []conformance.Result) error {
	failed := 0
	for _, result := range results {
		if result.Err == nil {
			s.sayf("ok    %s", result.Name)
			continue
		}
		failed++
		s.sayf("FAIL  %s: %v", result.Name, result.Err)
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d conformance checks failed", failed, len(results))
	}
	return nil
}
