package moto

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"runtime"
	"time"
)

var listening = regexp.MustCompile(`Running on (http://127\.0\.0\.1:\d+)\s`)

type process struct {
	url    string
	kill   context.CancelFunc
	exited chan struct{}
}

// startProcess lets moto choose its port, which no other program can then take first.
func startProcess(ctx context.Context, program string) (*process, error) {
	life, kill := context.WithCancel(context.Background())
	p := &process{kill: kill, exited: make(chan struct{})}
	output := &banner{url: make(chan string, 1)}
	cmd := exec.CommandContext(life, program, "--host", "127.0.0.1", "--port", "0")
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr, cmd.WaitDelay = output, output, dieWithParent(), time.Second
	var err error
	go func() {
		// The parent whose death counts is the thread that started the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err = cmd.Run()
		close(p.exited)
	}()
	select {
	case p.url = <-output.url:
		return p, nil
	case <-p.exited:
	case <-ctx.Done():
	}
	p.Close()
	return nil, fmt.Errorf("it never listened: %w\n%s", errors.Join(ctx.Err(), err), output.text)
}

// Close ends moto and waits for that.
func (p *process) Close() {
	p.kill()
	<-p.exited
}

// banner keeps moto's output up to the line with its address, and drops the request log.
type banner struct {
	text  []byte
	found bool
	url   chan string
}

func (b *banner) Write(data []byte) (int, error) {
	if !b.found {
		b.text = append(b.text, data...)
		if match := listening.FindSubmatch(b.text); match != nil {
			b.found = true
			b.url <- string(match[1])
		}
	}
	return len(data), nil
}
