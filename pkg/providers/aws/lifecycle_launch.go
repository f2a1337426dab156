package aws

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// sharedTokenLength is how many of their 64 characters the client tokens of one generation have in common.
const sharedTokenLength = 32

var (
	errTokenUsed = errors.New("the client token is bound to another request")
	errMayExist  = driver.Errorf(codes.Unavailable, "an earlier attempt may have launched an instance for this Machine; waiting for EC2 to show it")
)

// launch makes sure that a Machine gets exactly one instance.
//
// EC2 binds a client token to the first request that uses it, even if that fails. If the tags or user data then change,
// EC2 refuses the token and does not say whether an instance exists. So a Machine starts with one token for all
// requests. A changed request gets a token of its own only after EC2 has refused the first, and only if no earlier
// request can have launched an instance: either the history shows that all failed, or lookups have shown none for lookupLag.
//
// A second instance is still possible if the request changes while lookups miss the first for longer than lookupLag, or
// across a restart after a failed launch. The Machine gets one of them, and MCM terminates the other as an orphan.
type launch struct {
	*history
	provider *Provider
	client   *client
	machine  *v1alpha1.Machine
	request  *ec2.RunInstancesInput
	digest   string
}

// sameGeneration reports whether two client tokens are this provider's, for one instance of one Machine.
func sameGeneration(a, b string) bool {
	return len(a) == 2*sharedTokenLength && strings.HasPrefix(b, a[:sharedTokenLength])
}

func digestOf(in *ec2.RunInstancesInput) (string, error) {
	hash := sha256.New()
	err := json.NewEncoder(hash).Encode(in)
	return fmt.Sprintf("%x", hash.Sum(nil)), err
}

// instance returns the instance of the present generation, which it launches if there is none.
func (l *launch) instance(ctx context.Context) (*instance, error) {
	if l.instanceID != "" {
		return l.knownInstance(ctx)
	}
	first := firstToken(l.machine, l.generation)
	shared := first[:sharedTokenLength]
	// The request that bound the first token must keep it, since a restarted process would send it under that token.
	mayOwnFirst := len(l.refused) == 0 || slices.Contains(l.refused, l.digest)
	if !l.mismatched || mayOwnFirst && !l.mustWait() {
		if vm, err := l.send(ctx, first); !errors.Is(err, errTokenUsed) {
			return vm, err
		}
		l.noteMismatch()
	}
	if vm, err := l.client.byToken(ctx, shared); vm != nil || err != nil {
		return vm, err
	}
	if l.mustWait() {
		return nil, errMayExist
	}
	return l.send(ctx, shared+l.digest[sharedTokenLength:])
}

// mustWait reports whether a different request may have launched an instance that lookups do not show yet.
func (l *launch) mustWait() bool {
	return l.sent != l.digest && l.mayBeHidden(l.provider.clock.Now())
}

// noteMismatch assumes that an earlier process launched an instance with the first token, unless this process saw
// EC2 refuse a launch with it.
func (l *launch) noteMismatch() {
	l.mismatched = true
	if now, showsBy := l.provider.clock.Now(), l.since.Add(lookupLag); len(l.refused) == 0 && now.Before(showsBy) {
		l.expect(l.client.region, "", showsBy, now)
	}
}

// knownInstance returns the instance that an earlier RunInstances returned. If lookups miss it, it is either very new
// or long terminated, and only repeating the launch with its token tells which. That is done once per lookupLag,
// because all launches share a small quota.
func (l *launch) knownInstance(ctx context.Context) (*instance, error) {
	if vm, err := l.client.byID(ctx, l.instanceID); vm != nil || err != nil {
		return vm, err
	}
	if now := l.provider.clock.Now(); !now.Before(l.nextProbe) {
		l.nextProbe = now.Add(lookupLag)
		if vm, err := l.send(ctx, l.token); err == nil {
			return vm, nil
		}
	}
	return &instance{id: l.instanceID}, nil
}

// send makes one RunInstances call, and notes its outcome.
func (l *launch) send(ctx context.Context, token string) (*instance, error) {
	l.request.ClientToken = &token
	// After a lost reply the lookup must come first, for EC2-compatible APIs that ignore client tokens.
	out, err := l.client.api.RunInstances(ctx, l.request, l.client.retryingThrottles)
	now := l.provider.clock.Now()
	if err == nil {
		l.expect(l.client.region, l.digest, now.Add(lookupLag), now)
		if len(out.Instances) == 0 {
			return nil, driver.Errorf(codes.Unavailable, "ec2:RunInstances returned no instance")
		}
		vm := newInstance(&out.Instances[0])
		l.instanceID, l.token = vm.id, token
		return vm, nil
	}
	f := failed(runInstances.Permission, err)
	switch {
	case f.code == "IdempotentInstanceTerminated":
		return &instance{gone: true}, nil
	case f.code == "IdempotentParameterMismatch":
		return nil, errTokenUsed
	case !f.definite():
		l.expect(l.client.region, l.digest, now.Add(lookupLag), now)
	case f.aboutRequest() && token == firstToken(l.machine, l.generation) && !slices.Contains(l.refused, l.digest):
		l.refused = append(l.refused, l.digest)
	}
	return nil, f.ofLaunch()
}
