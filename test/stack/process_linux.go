package stack

import "syscall"

// dieWithParent also takes the child out of the terminal's process group, so that Ctrl-C leaves the order
// of shutdown to us.
func dieWithParent(attributes *syscall.SysProcAttr) {
	attributes.Setpgid, attributes.Pdeathsig = true, syscall.SIGKILL
}
