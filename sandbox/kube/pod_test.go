package kube

import (
	"fmt"
	"slices"
	"testing"

	core "k8s.io/api/core/v1"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

func TestWhereAPodKeepsFiles(t *testing.T) {
	for _, test := range []struct {
		name          string
		onDisk        bool
		disk          int64
		files, shared string
	}{
		{"on disk", true, 10 << 30, "disk 21Gi", "memory 1Gi"},
		{"on a small disk", true, 16 << 20, "disk 1056Mi", "memory 16Mi"},
		{"in memory", false, 10 << 30, "memory 1Gi", "memory 1Gi"},
		{"in memory, with a small limit", false, 16 << 20, "memory 16Mi", "memory 16Mi"},
	} {
		t.Run(test.name, func(t *testing.T) {
			pod := new(backend).sandboxPod("pod", sandbox.Spec{
				OnDisk: test.onDisk,
				Limits: sandbox.Limits{Memory: 2 << 30, Disk: test.disk},
				Mounts: []sandbox.Mount{{Source: "/srv/app", Target: "/workspace/app"}},
			})
			mounts := pod.Spec.Containers[0].VolumeMounts
			index := func(target string) int {
				return slices.IndexFunc(mounts, func(m core.VolumeMount) bool { return m.MountPath == target })
			}
			volumes := map[string]string{}
			for _, v := range pod.Spec.Volumes {
				medium := map[core.StorageMedium]string{core.StorageMediumDefault: "disk", core.StorageMediumMemory: "memory"}[v.EmptyDir.Medium]
				volumes[v.Name] = fmt.Sprint(medium, " ", v.EmptyDir.SizeLimit)
			}
			seen := map[string]bool{}
			for target, want := range map[string]string{
				wire.Workspace: test.files, "/tmp": test.files, wire.Home: test.files, wire.Inbox + "/app": test.files,
				"/var/tmp": test.shared, "/dev/shm": test.shared,
			} {
				if index(target) < 0 {
					t.Fatalf("%s is not mounted", target)
				}
				mount := mounts[index(target)]
				if got := volumes[mount.Name]; got != want || mount.ReadOnly || seen[mount.Name] {
					t.Errorf("%s is %s (%+v); want a writable volume of its own, %s", target, got, mount, want)
				}
				seen[mount.Name] = true
			}
			if index(wire.Home) < index("/tmp") {
				t.Error("/tmp is mounted over the home")
			}
		})
	}
}
