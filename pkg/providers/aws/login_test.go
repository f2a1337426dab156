package aws_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// useWorkloadIdentity adds a role and an allowed token file to the Secret, and returns the file's name.
func (a *account) useWorkloadIdentity() string {
	file := filepath.Join(a.TempDir(), "token")
	role, token := a.cloud.WebIdentity()
	a.must(os.WriteFile(file, []byte(token), 0o600))
	a.secret.Data["roleARN"], a.secret.Data["workloadIdentityTokenFile"] = []byte(role), []byte(file)
	a.options.Allow.TokenFiles = []string{file}
	a.restart(a.options)
	return file
}

func TestAccessKeyUnderEitherName(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	id, key := string(a.secret.Data["accessKeyID"]), string(a.secret.Data["secretAccessKey"])
	for _, data := range []map[string][]byte{
		{"providerAccessKeyId": []byte(" " + id + "\n"), "providerSecretAccessKey": []byte(key + "\n"), "accessKeyID": []byte("other")},
		{"providerAccessKeyId": nil, "providerSecretAccessKey": []byte(" "), "accessKeyID": []byte(id), "secretAccessKey": []byte(key)},
	} {
		a.secret.Data = data
		a.must(errorOf(a.list()))
	}
	a.secret.Data["secretAccessKey"] = []byte("not-the-key")
	a.wantCode(errorOf(a.list()), codes.Internal, "AuthFailure")
}

func TestBadSecretIsNamedAndNeverFallsBackToTheEnvironment(t *testing.T) {
	a := newAccount(t)
	t.Setenv("AWS_ACCESS_KEY_ID", string(a.secret.Data["accessKeyID"]))
	t.Setenv("AWS_SECRET_ACCESS_KEY", string(a.secret.Data["secretAccessKey"]))
	allowed := a.useWorkloadIdentity()
	unlisted := filepath.Join(t.TempDir(), "token")
	a.must(os.Link(allowed, unlisted))
	role := a.secret.Data["roleARN"]
	m := a.adopt("m")

	for words, data := range map[string]map[string][]byte{
		"accessKeyID is required":            {"providerAccessKeyId": nil, "accessKeyId": []byte("misspelt")},
		"secretAccessKey is required":        {"accessKeyID": []byte("id")},
		"workloadIdentityTokenFile is empty": {"workloadIdentityTokenFile": nil, "roleARN": role},
		"roleARN is required":                {"workloadIdentityTokenFile": []byte(allowed)},
		"--allow-token-files":                {"workloadIdentityTokenFile": []byte(unlisted), "roleARN": role},
	} {
		a.secret.Data = data
		for _, err := range []error{
			errorOf(a.create(m)), errorOf(a.initialize(m)), errorOf(a.status(m)), errorOf(a.list()), a.delete(m),
			errorOf(a.provider.Account(a.class, a.secret, patience)),
		} {
			a.wantCode(err, codes.InvalidArgument, words)
		}
	}
	equal(t, "requests", len(a.sent("")), 0)
}

func TestOnlyCreateNeedsUserData(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	delete(a.secret.Data, "userData")
	a.wantCode(errorOf(a.create(machine("m"))), codes.InvalidArgument, "userData")
	a.must(a.delete(a.adopt("m")))
}

func TestWorkloadIdentityLogsInOnceAndFollowsRotation(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	file := a.useWorkloadIdentity()
	a.fail("AssumeRoleWithWebIdentity", sim.Throttle, 1)
	m := a.launch(machine("m"))
	a.wantReason(a.update(m), driver.Synced)
	equal(t, "logins, one of them throttled", a.world.Counts().Of(sim.Login), 2)

	a.cloud.RotateCredentials()
	a.wantReason(a.update(m), driver.CloudError, "InvalidIdentityToken")
	a.clock.Step(aws.LoginGrace)
	stale := a.update(m)
	a.wantReason(stale, driver.PermissionDenied, "sts:AssumeRoleWithWebIdentity", "InvalidIdentityToken")
	for _, secret := range a.cloud.SecretValues() {
		if strings.Contains(stale.Message, secret) {
			t.Errorf("%q holds a secret", stale.Message)
		}
	}

	a.must(os.Remove(file))
	a.wantReason(a.update(m), driver.PermissionDenied, "workloadIdentityTokenFile cannot be read")
	_, token := a.cloud.WebIdentity()
	a.must(os.WriteFile(file, []byte(token), 0o600))
	stop := a.fail("AssumeRoleWithWebIdentity", sim.ServerError, -1)
	a.wantReason(a.update(m), driver.CloudError, "sts:AssumeRoleWithWebIdentity")
	stop()
	a.wantReason(a.update(m), driver.Synced)
}

func TestOneFailedLoginIsRetried(t *testing.T) {
	t.Parallel()
	for _, fault := range []sim.Fault{sim.Denied, sim.ServerError, sim.Throttle, sim.LostReply} {
		a := newAccount(t)
		a.useWorkloadIdentity()
		a.fail("AssumeRoleWithWebIdentity", fault, 1)
		a.wantReason(a.update(ask(a.adopt("m"), team)), driver.Synced)
		equal(t, "logins", a.world.Counts().Of(sim.Login), 2)
	}
}

func TestRevokedSessionIsRenewedWithinTheCall(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	file := a.useWorkloadIdentity()
	m := a.launch(machine("m"))
	revoke := func() {
		a.cloud.RotateCredentials()
		_, token := a.cloud.WebIdentity()
		a.must(os.WriteFile(file, []byte(token), 0o600))
	}
	revoke()
	a.wantReason(a.update(m), driver.Synced)
	revoke()
	a.must(a.delete(m))
}

func TestRotatedAccessKey(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := a.adopt("m")
	a.cloud.RotateCredentials()
	a.wantReason(a.update(m), driver.PermissionDenied, "AuthFailure")
	a.secret.Data = a.cloud.Secret()
	a.wantReason(a.update(m), driver.Synced)
}

func TestEnvironmentChoosesTheEndpoint(t *testing.T) {
	a, other := newAccount(t), newAccount(t)
	a.useWorkloadIdentity()
	options := providers.Options{Allow: a.options.Allow}
	setEndpoints := func(all, each string) {
		t.Setenv("AWS_ENDPOINT_URL", all)
		t.Setenv("AWS_ENDPOINT_URL_EC2", each)
		t.Setenv("AWS_ENDPOINT_URL_STS", each)
		a.restart(options)
		a.must(errorOf(a.list()))
	}
	setEndpoints(strings.TrimPrefix(a.cloud.Env()[0], "AWS_ENDPOINT_URL="), "")
	setEndpoints(other.options.Endpoint, a.options.Endpoint)
	options.Endpoint = a.options.Endpoint
	setEndpoints(other.options.Endpoint, other.options.Endpoint)
	equal(t, "logins", a.world.Counts().Of(sim.Login), 3)
	equal(t, "calls to the other account", other.world.Counts().Of(), 0)
}
