package rpc_test

import (
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver/rpc"
)

func TestOnlyTheOwnerCanUseTheSocket(t *testing.T) {
	path := newSocketPath(t)
	defer syscall.Umask(syscall.Umask(0))
	defer must(rpc.Listen("unix://" + path)).Close()
	if mode := must(os.Stat(path)).Mode(); mode.Perm()&0o077 != 0 {
		t.Errorf("the mode is %v", mode)
	}
	if umask := syscall.Umask(0); umask != 0 {
		t.Errorf("the umask stays %o", umask)
	}
}

func TestOnlyAStaleSocketIsReplaced(t *testing.T) {
	path := newSocketPath(t)
	first := must(rpc.Listen("unix://" + path)).(*net.UnixListener)
	if _, err := rpc.Listen("unix://" + path); err == nil || !strings.Contains(err.Error(), "another server") {
		t.Errorf("beside a live server: %v", err)
	}
	first.SetUnlinkOnClose(false)
	_ = first.Close()
	_ = must(rpc.Listen("unix://" + path)).Close()

	if err := os.WriteFile(path, []byte("keep"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := rpc.Listen("unix://" + path); err == nil || !strings.Contains(err.Error(), "not a socket") || string(must(os.ReadFile(path))) != "keep" {
		t.Errorf("over a file: %v", err)
	}
}

func TestEndpointsOtherThanASocketFileAreRefused(t *testing.T) {
	own := must(net.Listen("tcp", "127.0.0.1:0"))
	defer own.Close()
	address, path := own.Addr().String(), newSocketPath(t)
	for _, endpoint := range []string{"", "unix://", address, "tcp://" + address, "dns:///" + address, path, "unix://@" + path, "unix-abstract:" + path} {
		_, listenErr := rpc.Listen(endpoint)
		_, dialErr := rpc.Dial(endpoint)
		for _, err := range []error{listenErr, dialErr} {
			if err == nil || !strings.Contains(err.Error(), "must be unix://PATH") {
				t.Errorf("%q: %v", endpoint, err)
			}
		}
	}
}
