// Package kube runs each sandbox in a pod that meets the restricted Pod Security Standard.
//
// The stream is that of an exec request, so nothing of it reaches the node's logs, and a guest can outlive its
// server and take another's stream. Only the cluster can cut a pod off the network, so New proves that it does.
package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/glovebox-mcp/glovebox/sandbox"
)

// Options configure the back end.
type Options struct {
	Namespace         string
	Image             string
	GuestImage        string // has this version's guest at /usr/local/bin/glovebox-guest
	LocalImage        string // the name of an image that is never pulled
	RuntimeClass      string
	AppArmor, SELinux string
	Address           string        // this server's IP address, as pods would see it
	Linger            time.Duration // how long a used guest waits for another server
	Lifetime          time.Duration // after which the cluster ends a pod, whatever its server does
}

const (
	startTimeout    = 5 * time.Minute // with the pull of an image
	scheduleTimeout = 10 * time.Second
	sweepInterval   = 10 * time.Second
)

type backend struct {
	Options
	pods      *podAPI
	undeleted sync.Map // names of pods whose removal failed
}

// New checks that the cluster isolates pods. The back end is also a sandbox.Attacher.
func New(ctx context.Context, options Options) (sandbox.Backend, error) {
	if options.GuestImage == "" {
		return nil, errors.New("set sandbox.kubernetes.guest_image to the image of this version of Glovebox")
	}
	pods, err := findCluster(options.Namespace)
	if err != nil {
		return nil, err
	}
	b := &backend{Options: options, pods: pods}
	if err := b.proveIsolation(ctx); err != nil {
		return nil, err
	}
	go b.sweep(context.WithoutCancel(ctx))
	return b, nil
}

func (b *backend) gVisor() bool {
	return strings.Contains(b.RuntimeClass, "gvisor") || strings.Contains(b.RuntimeClass, "runsc")
}

func (b *backend) Describe() sandbox.Description {
	d := sandbox.Description{Name: "kubernetes", CopiesMounts: true}
	lacks := func(lacking bool, name string, level sandbox.Level, how string) {
		if lacking {
			d.Shortfalls = append(d.Shortfalls, sandbox.Protection{Name: name, Level: level, How: how})
		}
	}
	lacks(true, "process_count", sandbox.Weaker, "polled, so a burst can overshoot; set the kubelet's podPidsLimit as well")
	lacks(
		b.gVisor(),
		"guest",
		sandbox.Weaker,
		"gVisor does not shield PID 1: code may end its own sandbox, or reach its stream and falsify what the guest reports",
	)
	lacks(
		true,
		"files",
		sandbox.Weaker,
		"code can change modes and times in its own copy of an ro mount, and without Landlock its content, though never the original",
	)
	lacks(
		!b.gVisor() && !strings.Contains(b.RuntimeClass, "kata"),
		"kernel",
		sandbox.Absent,
		"shares the node's kernel; name a gVisor or Kata RuntimeClass in sandbox.runtime",
	)
	return d
}

func (b *backend) Start(ctx context.Context, id string, spec sandbox.Spec) (instance *sandbox.Instance, err error) {
	pod := b.sandboxPod("glovebox-"+id, spec)
	running, err := b.run(ctx, pod, core.PodRunning)
	if err == nil {
		instance, err = b.connect(ctx, running)
	}
	if err != nil {
		b.remove(pod.Name)
		return nil, &sandbox.Unavailable{Reason: "the sandbox could not start: " + err.Error()}
	}
	return instance, nil
}

func (b *backend) Attach(ctx context.Context, handle string) (*sandbox.Instance, error) {
	pod, err := b.pods.get(ctx, handle)
	if err != nil {
		return nil, err
	}
	if reason, _ := ending(pod); reason != "" {
		return nil, errors.New(reason)
	}
	return b.connect(ctx, pod)
}

// run makes a pod and waits for it to reach a phase. The caller removes it, also after an error.
func (b *backend) run(ctx context.Context, pod *core.Pod, phase core.PodPhase) (*core.Pod, error) {
	if err := b.pods.create(pod); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	began := time.Now()
	err := b.pods.watch(ctx, pod.Name, func(now *core.Pod) (bool, error) {
		pod = now
		if pod.Status.Phase == phase {
			return true, nil
		}
		return false, startFailure(pod, time.Since(began), phase)
	})
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf(
			"its pod was still %s after %s",
			cmp.Or(pod.Status.Phase, core.PodPending),
			time.Since(began).Round(time.Second),
		)
	}
	return pod, err
}

// startFailure says why a pod is not worth more waiting.
func startFailure(pod *core.Pod, waited time.Duration, wanted core.PodPhase) error {
	for _, c := range pod.Status.Conditions {
		if c.Type == core.PodScheduled && c.Reason == core.PodReasonUnschedulable && waited > scheduleTimeout {
			return errors.New("no node can take its pod: " + c.Message)
		}
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := c.State.Waiting; waiting != nil {
			switch waiting.Reason {
			case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName":
				return fmt.Errorf("the node can't get the image %s: %s", c.Image, waiting.Message)
			case "CreateContainerConfigError", "CreateContainerError":
				return errors.New("its container could not be made: " + waiting.Message)
			}
		}
	}
	// A pod that is to run to its end shows its container's exit before its own.
	if reason, _ := ending(pod); reason != "" && (wanted != core.PodSucceeded || pod.Status.Phase == core.PodFailed) {
		return errors.New(reason)
	}
	return nil
}

// ending says why a pod has ended, and names the limit if one was to blame. It is "" for a pod that has not.
func ending(pod *core.Pod) (reason, limit string) {
	for _, c := range pod.Status.Conditions {
		if c.Type == core.DisruptionTarget && c.Status == core.ConditionTrue {
			return "its pod was evicted: " + c.Message, ""
		}
	}
	if pod.DeletionTimestamp != nil {
		return errDeleted.Error(), ""
	}
	if pod.Status.Phase == core.PodFailed && pod.Status.Reason != "" {
		// Only the kubelet's message tells a volume over its size from other causes of eviction.
		if pod.Status.Reason == "Evicted" && strings.Contains(pod.Status.Message, "Usage of EmptyDir volume") {
			limit = "disk"
		}
		return fmt.Sprintf("the cluster ended its pod (%s): %s", pod.Status.Reason, pod.Status.Message), limit
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		switch end := c.State.Terminated; {
		case end == nil, c.Name == installer && end.ExitCode == 0:
		case end.Reason == "OOMKilled":
			return "it ran out of memory", "memory"
		default:
			return strings.TrimSpace(
				fmt.Sprintf("its container %s ended with status %d %.600s", c.Name, end.ExitCode, end.Message),
			), ""
		}
	}
	return "", ""
}

func (b *backend) remove(name string) {
	if b.pods.delete(name) == nil {
		b.undeleted.Delete(name)
	} else {
		b.undeleted.Store(name, true)
	}
}

// sweep removes what dead servers left. Their guests exit by themselves, but the pods would stay on record.
// A pod must be seen twice, so that a running server has had the time to read why it ended.
func (b *backend) sweep(ctx context.Context) {
	for seen := map[string]bool{}; ; time.Sleep(sweepInterval) {
		for name := range b.undeleted.Range {
			b.remove(name.(string))
		}
		pods, _ := b.pods.notRunning(ctx)
		over := map[string]bool{}
		for _, pod := range pods {
			over[pod.Name] = pod.Status.Phase != core.PodPending || time.Since(pod.CreationTimestamp.Time) > 2*startTimeout
			if over[pod.Name] && seen[pod.Name] {
				b.remove(pod.Name)
			}
		}
		seen = over
	}
}
