package model

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// This file puts the gate between the pass and the provider, and between the provider and the simulator.

// endpoint is never dialled, since RoundTrip carries all requests in memory.
const endpoint = "https://127.0.0.1"

var errBroken = errors.New("the connection broke")

var faultNames = map[sim.Fault]string{
	sim.ServerError: "server error", sim.Denied: "denied", sim.LostReply: "lost reply", sim.StaleRead: "stale read", sim.LateWrite: "late write",
}

// RoundTrip hands a request to the simulator when its turn has come.
func (m *model) RoundTrip(req *http.Request) (resp *http.Response, err error) {
	var body []byte
	if req.Body != nil {
		defer req.Body.Close()
		if body, err = io.ReadAll(req.Body); err != nil {
			return nil, err
		}
	}
	// The SDKs hold a mutex while they log in, and a goroutine that waits for a mutex does not count as idle.
	if strings.HasSuffix(req.URL.Path, "/token") || strings.HasSuffix(req.URL.Path, "/openid-configuration") {
		return m.serve(req, body)
	}
	name := req.Method + " " + req.URL.Path + " " + string(body)
	err = errBroken
	m.gate.pass(name, func() {
		if req.Context().Err() == nil {
			m.keepDeadlines()
			m.log = append(m.log, line{name, true})
			resp, err = m.serve(req, body) //nolint:bodyclose // RoundTrip returns it.
			m.world.HoldWrites(false)
		}
	})
	return resp, err
}

func (m *model) serve(req *http.Request, body []byte) (_ *http.Response, err error) {
	defer func() {
		// This is how a handler breaks its connection.
		if cause := recover(); cause == any(http.ErrAbortHandler) {
			err = errBroken
		} else if cause != nil {
			panic(cause)
		}
	}()
	received, link := req.WithContext(context.Background()), *req.URL
	received.URL, received.Host, received.RequestURI, received.Body = &link, link.Host, link.RequestURI(), io.NopCloser(bytes.NewReader(body))
	reply := httptest.NewRecorder()
	m.cloud.ServeHTTP(reply, received)
	resp := reply.Result()
	resp.Request = req
	return resp, nil
}

// chooseFault is the simulator's hook. But for a login, it runs in the model's own goroutine.
func (m *model) chooseFault(call sim.Call) sim.Fault {
	if call.Kind == sim.Login {
		return sim.None
	}
	fault := sim.None
	if m.trouble != nil {
		fault = m.trouble(call)
	}
	if fault == sim.LateWrite {
		m.noteDelay()
	}
	if fault != sim.None {
		m.logf("      %s: %s", faultNames[fault], call.Action)
	}
	return fault
}

// holdWrite makes the cloud accept the write that is being served, and carry it out with the late ones.
func (m *model) holdWrite() {
	m.logf("      held write")
	m.noteDelay()
	m.held = true
	m.world.HoldWrites(true)
}

type volumeProvider interface {
	driver.Provider
	driver.VolumeProvider
}

// gatedProvider opens accounts whose calls pass the gate. That shows the checks what the driver has read and what it
// means to write, and keeps writes that start together from racing for the provider's own limits.
type gatedProvider struct {
	volumeProvider
	m *model
}

func (p gatedProvider) Account(class *v1alpha1.MachineClass, secret *corev1.Secret, patience time.Duration) (driver.Account, error) {
	account, err := p.volumeProvider.Account(class, secret, patience)
	return gatedAccount{account, p.m}, err
}

func (p gatedProvider) VolumeAccount(class *v1alpha1.MachineClass, secret *corev1.Secret, patience time.Duration) (driver.Account, error) {
	account, err := p.volumeProvider.VolumeAccount(class, secret, patience)
	return gatedAccount{account, p.m}, err
}

type gatedAccount struct {
	driver.Account
	m *model
}

func (a gatedAccount) Observe(ctx context.Context, subjects []driver.Subject) []driver.Observation {
	observations := a.Account.Observe(ctx, subjects)
	a.m.gate.pass("observed", func() {
		for _, o := range observations {
			for _, r := range o.Resources {
				a.m.noteRead(r)
			}
		}
	})
	return observations
}

func (a gatedAccount) Write(ctx context.Context, change driver.Change) (*driver.TagSet, error) {
	name := describe(change)
	a.m.gate.pass("write "+name, func() {
		a.m.logf("    write %s", name)
		a.m.checkWrite(change)
	})
	shown, err := a.Account.Write(ctx, change)
	a.m.gate.pass("wrote "+name, func() {
		if err != nil && ctx.Err() == nil {
			a.m.logf("    failed %s: %v", name, err)
		}
		a.m.noteOutcome(change, shown, err)
	})
	return shown, err
}

// describe names each resource with the tags that the driver believes it to have.
func describe(change driver.Change) string {
	var text strings.Builder
	for _, r := range change.Resources {
		text.WriteString(r.String() + " " + ownTags(r.Tags) + ", ")
	}
	if len(change.Set) > 0 {
		fmt.Fprint(&text, "set ", change.Set, " ")
	}
	if len(change.Remove) > 0 {
		fmt.Fprint(&text, "remove ", change.Remove)
	}
	return text.String()
}

// ownTags shows the keys that the model plays with.
func ownTags(tags kv) string {
	var pairs []string
	for _, key := range keys {
		if value, ok := tags[key]; ok {
			pairs = append(pairs, key+"="+value)
		}
	}
	return "{" + strings.Join(pairs, " ") + "}"
}
