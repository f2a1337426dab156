//go:build !linux

package moto

import "syscall"

// dieWithParent has no counterpart outside Linux.
func dieWithParent() *syscall.SysProcAttr {
	return nil
}
