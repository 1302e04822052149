package kube

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	core "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"
	"k8s.io/klog/v2"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// stream is a running attach role.
type stream struct {
	wire.Pipe
	env      []string
	stderr   sandbox.LastWords
	replaced atomic.Bool
}

// connect tries SPDY first, which the API server passes through untouched. Some gateways allow only WebSocket.
func (b *backend) connect(ctx context.Context, pod *core.Pod) (*sandbox.Instance, error) {
	address := b.pods.at(
		pod.Name+"/exec",
		url.Values{
			"container": {mainContainer},
			"command":   {guestInPod, "attach"},
			"stdin":     {"true"},
			"stdout":    {"true"},
			"stderr":    {"true"},
		},
	)
	spdy, spdyErr := remotecommand.NewSPDYExecutor(b.pods.config, http.MethodPost, address)
	webSocket, err := remotecommand.NewWebSocketExecutor(b.pods.config, http.MethodGet, address.String())
	if err := errors.Join(spdyErr, err); err != nil {
		return nil, err
	}
	s, err := openStream(ctx, spdy)
	if err != nil && ctx.Err() == nil {
		s, err = openStream(ctx, webSocket)
	}
	if err != nil {
		return nil, fmt.Errorf("attaching to its pod: %w", err)
	}
	instance := &sandbox.Instance{
		Stream:  s,
		Files:   sandbox.InVolume,
		Env:     s.env,
		Handle:  pod.Name,
		Runtime: wire.Runtime{WatchProcesses: true, WatchMemory: b.gVisor()},
		Cause:   func() (string, string) { return b.cause(pod.Name, s) },
		Remove: func() {
			if s.replaced.Load() {
				b.remove(pod.Name)
			}
		},
		Destroy: func() {
			s.Close()
			if !s.replaced.Load() {
				b.remove(pod.Name)
			}
		},
	}
	for _, c := range pod.Status.ContainerStatuses {
		if c.Name == mainContainer {
			instance.Image = c.ImageID
		}
	}
	return instance, nil
}

func openStream(ctx context.Context, executor remotecommand.Executor) (*stream, error) {
	stdin, toGuest := io.Pipe()
	fromGuest, stdout := io.Pipe()
	// The client would log each stream that we close as an error.
	streaming, end := context.WithCancel(klog.NewContext(context.Background(), logr.Discard()))
	reader := bufio.NewReaderSize(fromGuest, 32<<10)
	s := &stream{Pipe: wire.Pipe{Reader: reader, Writer: toGuest, OnClose: func() error {
		end()
		return errors.Join(toGuest.Close(), fromGuest.Close())
	}}}
	go func() {
		err := executor.StreamWithContext(streaming, remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout, Stderr: &s.stderr})
		exit, exited := errors.AsType[exec.CodeExitError](err)
		s.replaced.Store(exited && exit.Code == wire.ExitReplaced)
		stdout.CloseWithError(err)
		stdin.Close()
	}()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	release := context.AfterFunc(ctx, func() { s.Close() })
	greeting, err := reader.ReadSlice('\n')
	if err == nil {
		err = json.Unmarshal(greeting, &s.env)
	}
	if !release() || err != nil {
		s.Close()
		return nil, errors.New(s.stderr.After(cmp.Or(ctx.Err(), err).Error()))
	}
	s.env = slices.DeleteFunc(s.env, func(entry string) bool { return strings.HasPrefix(entry, "KUBERNETES_") })
	return s, nil
}

// cause waits a little, since a pod's status follows the end of its stream.
func (b *backend) cause(name string, s *stream) (reason, limit string) {
	if s.replaced.Load() {
		return "another replica took it over", ""
	}
	ctx, cancel := context.WithTimeout(context.Background(), 8*time.Second)
	defer cancel()
	err := b.pods.watch(ctx, name, func(pod *core.Pod) (bool, error) {
		reason, limit = ending(pod)
		return reason != "", nil
	})
	if err != nil && ctx.Err() == nil {
		return err.Error(), ""
	}
	return cmp.Or(reason, s.stderr.After("the connection to its pod was lost")), limit
}
