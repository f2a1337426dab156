//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// readOnlyRoot returns a folder with only these files, in which nobody can write.
func (e *env) readOnlyRoot(files map[string][]byte) string {
	root := e.t.TempDir()
	for name, content := range files {
		e.must(os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		e.must(os.WriteFile(filepath.Join(root, name), content, 0o555))
	}
	chmod := func(mode fs.FileMode) {
		e.must(filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error { return errors.Join(err, os.Chmod(path, mode)) }))
	}
	chmod(0o555)
	e.t.Cleanup(func() { chmod(0o755) })
	return root
}

// This is the image without a container engine: the Dockerfile's binary, entrypoint and user, in a root that
// has no libraries, no /tmp and nothing writable, with the manifest's arguments and a pod's token.
func TestBinaryRunsAsInTheImage(t *testing.T) {
	needCluster(t)
	// Before the test turns parallel, so that a first build does not starve the others.
	if output, err := exec.CommandContext(t.Context(), "make", "-C", "../..", "build").CombinedOutput(); err != nil {
		t.Fatalf("make build: %v\n%s", err, output)
	}
	e := newEnv(t, "aws")
	binary, err := os.ReadFile("../../bin/driver")
	e.must(err)
	dockerfile, err := os.ReadFile("../../Dockerfile")
	e.must(err)
	image := regexp.MustCompile(`(?s)/bin/driver (\S+)\n.*\nUSER ([1-9]\d*):.*\nENTRYPOINT \["(\S+)"\]\n$`).FindStringSubmatch(string(dockerfile))
	if image == nil {
		t.Fatal("the Dockerfile lacks the binary, a numeric user other than root, or an entrypoint without arguments")
	}
	installedAt, user, entrypoint := image[1], image[2], image[3]

	pod := e.deploy("standalone", "")
	token, err := e.Core.CoreV1().ServiceAccounts(e.Namespace).CreateToken(e.ctx, pod.ServiceAccountName, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	e.must(err)
	const serviceAccount = "/var/run/secrets/kubernetes.io/serviceaccount/"
	root := e.readOnlyRoot(map[string][]byte{
		installedAt: binary, serviceAccount + "token": []byte(token.Status.Token), serviceAccount + "ca.crt": e.Config.CAData,
	})
	host, apiPort, err := net.SplitHostPort(strings.Trim(strings.TrimPrefix(e.Config.Host, "https://"), "/"))
	e.must(err)
	id, err := strconv.Atoi(user)
	e.must(err)

	cmd, port := e.container(pod, "driver"), stack.FreePort()
	cmd.Path, cmd.Dir = entrypoint, "/"
	cmd.Args = append(cmd.Args, "--address=127.0.0.1", "--port="+strconv.Itoa(port), "--v=3")
	cmd.Env = append(cmd.Env, "KUBERNETES_SERVICE_HOST="+host, "KUBERNETES_SERVICE_PORT="+apiPort)
	// A user namespace lets anyone chroot. The process loses its capabilities at exec, as it is not root there.
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Chroot: root, Cloneflags: syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Getgid(), Size: 1}},
	}
	e.sidecar, err = e.Track(cmd, port)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOSPC) {
		missing(t, fmt.Errorf("no user namespaces: %w", err))
	}
	e.must(err)
	status, err := os.ReadFile("/proc/" + strconv.Itoa(e.sidecar.PID()) + "/status")
	if err != nil || !strings.Contains(string(status), "CapEff:\t0000000000000000") {
		t.Fatalf("the process could override the file modes: %v\n%s", err, status)
	}

	e.startContainer(pod, "machine-controller-manager")
	e.createPool(1, stack.Template{}, nil)
	e.setLabel(pathKey+"team", "blue")
	e.waitFor(driver.Synced)
	e.wantTags(kv{"team": "blue"})
	e.wantNothingForbidden()
	if code := e.sidecar.Stop(syscall.SIGTERM); code != 0 {
		t.Errorf("it exited with %d on SIGTERM", code)
	}
}
