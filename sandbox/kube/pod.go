package kube

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

const (
	managedBy     = "app.kubernetes.io/managed-by"
	installer     = "install"
	mainContainer = "sandbox"
	user          = 1000

	guestInImage = "/usr/local/bin/glovebox-guest"
	ownFolder    = "/.glovebox/own"
	guestInPod   = ownFolder + "/guest"

	// Most sandboxes are idle, so they ask the scheduler for less than their limits.
	requestedMemory    = 128 << 20
	requestedMilliCPUs = 10
)

func size(bytes int64) *resource.Quantity { return resource.NewQuantity(bytes, resource.BinarySI) }

func (b *backend) container(name, image string, limits sandbox.Limits, command ...string) core.Container {
	milliCPUs := max(requestedMilliCPUs, int64(limits.CPUs*1000))
	resources := func(memory, milliCPUs int64) core.ResourceList {
		return core.ResourceList{
			core.ResourceMemory: *size(memory),
			core.ResourceCPU:    *resource.NewMilliQuantity(milliCPUs, resource.DecimalSI),
		}
	}
	c := core.Container{
		Name:                     name,
		Image:                    image,
		ImagePullPolicy:          core.PullIfNotPresent,
		Command:                  command,
		WorkingDir:               "/",
		Env:                      []core.EnvVar{{Name: "GOMAXPROCS", Value: "1"}},
		TerminationMessagePolicy: core.TerminationMessageFallbackToLogsOnError,
		Resources: core.ResourceRequirements{
			Limits:   resources(limits.Memory, milliCPUs),
			Requests: resources(min(limits.Memory, requestedMemory), requestedMilliCPUs),
		},
		SecurityContext: &core.SecurityContext{
			AllowPrivilegeEscalation: new(
				false,
			),
			ReadOnlyRootFilesystem: new(true),
			Capabilities:           &core.Capabilities{Drop: []core.Capability{"ALL"}},
		},
	}
	if image == b.LocalImage {
		c.ImagePullPolicy = core.PullNever
	}
	return c
}

// pod is all that sandboxes and the canary have in common, and so all that a NetworkPolicy could select by.
func (b *backend) pod(name string, lifetime time.Duration, container core.Container) *core.Pod {
	security := &core.PodSecurityContext{
		RunAsNonRoot: new(true), RunAsUser: new(int64(user)), RunAsGroup: new(int64(user)),
		SeccompProfile: &core.SeccompProfile{Type: core.SeccompProfileTypeRuntimeDefault},
	}
	if b.AppArmor != "" {
		security.AppArmorProfile = &core.AppArmorProfile{Type: core.AppArmorProfileTypeLocalhost, LocalhostProfile: &b.AppArmor}
	}
	if b.SELinux != "" {
		security.SELinuxOptions = &core.SELinuxOptions{Type: b.SELinux}
	}
	pod := &core.Pod{
		ObjectMeta: meta.ObjectMeta{Name: name, Labels: map[string]string{managedBy: "glovebox"}},
		Spec: core.PodSpec{
			Containers: []core.Container{container}, SecurityContext: security, RestartPolicy: core.RestartPolicyNever,
			AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
			ActiveDeadlineSeconds: new(int64(lifetime.Seconds())), TerminationGracePeriodSeconds: new(int64(1)),
			// With a name server that refuses, a look-up fails at once.
			DNSPolicy: core.DNSNone, DNSConfig: &core.PodDNSConfig{Nameservers: []string{"127.0.0.1"}},
		},
	}
	if b.RuntimeClass != "" {
		pod.Spec.RuntimeClassName = &b.RuntimeClass
	}
	return pod
}

func (b *backend) canaryPod(name, address string) *core.Pod {
	return b.pod(
		name,
		startTimeout,
		b.container("canary", b.GuestImage, sandbox.Limits{Memory: requestedMemory, CPUs: 1}, guestInImage, "canary", address),
	)
}

func (b *backend) sandboxPod(name string, spec sandbox.Spec) *core.Pod {
	pod := b.pod(
		name,
		b.Lifetime,
		b.container(mainContainer, cmp.Or(spec.Image, b.Image), spec.Limits, guestInPod, "linger", b.Linger.String()),
	)
	pod.Spec.Hostname = "glovebox"
	main := &pod.Spec.Containers[0]
	volume := func(source core.VolumeSource) string {
		name := fmt.Sprint("v", len(pod.Spec.Volumes))
		pod.Spec.Volumes = append(pod.Spec.Volumes, core.Volume{Name: name, VolumeSource: source})
		return name
	}
	inMemory := func(bytes int64) string {
		return volume(
			core.VolumeSource{EmptyDir: &core.EmptyDirVolumeSource{Medium: core.StorageMediumMemory, SizeLimit: size(bytes)}},
		)
	}
	forFiles := func() string {
		if !spec.OnDisk {
			return inMemory(spec.Limits.InMemory())
		}
		// A volume on disk refuses no write. The server stops a job at the limit, so eviction is only the backstop.
		return volume(core.VolumeSource{EmptyDir: &core.EmptyDirVolumeSource{SizeLimit: size(2*spec.Limits.Disk + 1<<30)}})
	}
	mount := func(volume, target string, writable bool) {
		main.VolumeMounts = append(main.VolumeMounts, core.VolumeMount{Name: volume, MountPath: target, ReadOnly: !writable})
	}

	// A program that can't be read starts non-dumpable, so user code never sees the attach role's descriptors.
	layout := wire.PodFiles{
		Dir:       ownFolder,
		Guest:     path.Base(guestInPod),
		GuestMode: 0o111,
		Files:     sandbox.SystemFiles(user, user),
		Sealed:    "sealed/log",
	}
	if b.gVisor() {
		layout.GuestMode = 0o555 // it runs only what it may read
	}
	// The kubelet mounts a file of the node's here, writable and with no limit.
	main.TerminationMessagePath = path.Join(ownFolder, layout.Sealed)
	own := volume(core.VolumeSource{EmptyDir: &core.EmptyDirVolumeSource{SizeLimit: size(64 << 20)}})
	mount(own, ownFolder, false)
	for _, file := range slices.Sorted(maps.Keys(layout.Files)) {
		main.VolumeMounts = append(
			main.VolumeMounts,
			core.VolumeMount{Name: own, MountPath: file, SubPath: file[1:], ReadOnly: true},
		)
	}
	encoded, _ := json.Marshal(layout)
	install := b.container(installer, b.GuestImage, spec.Limits, guestInImage, "install", string(encoded))
	install.VolumeMounts = []core.VolumeMount{{Name: own, MountPath: ownFolder}}
	pod.Spec.InitContainers = []core.Container{install}

	// As a mount point, the home can't be renamed or replaced with a link. It must follow /tmp, which would hide it.
	for _, folder := range []string{wire.Workspace, "/tmp", wire.Home} {
		mount(forFiles(), folder, true)
	}
	for _, folder := range []string{"/var/tmp", "/dev/shm"} {
		mount(inMemory(spec.Limits.InMemory()), folder, true)
	}
	mount(inMemory(64<<10), wire.Decoys, true)
	for _, m := range spec.Mounts {
		if m.Claim != "" {
			mount(
				volume(
					core.VolumeSource{
						PersistentVolumeClaim: &core.PersistentVolumeClaimVolumeSource{ClaimName: m.Claim, ReadOnly: !m.Writable},
					},
				),
				m.Target,
				m.Writable,
			)
			continue
		}
		copied := forFiles()
		mount(copied, path.Join(wire.Inbox, path.Base(m.Target)), true)
		mount(copied, m.Target, m.Writable)
	}
	return pod
}
