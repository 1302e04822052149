package kube

import (
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestFilesAreOnTheNodesDiskOutsideTheMemoryLimit(t *testing.T) {
	t.Parallel()
	needCluster(t)
	h := testkit.NewHost(t, testkit.Kubernetes)
	h.Write("data/file", "x")
	h.Configure("sandbox: {limits: {memory: 128MiB, disk: 1GiB}}\nmounts: {data: {path: ~/data}}")
	c := h.Serve()
	c.Shell("grep -E ' /(workspace|workspace/data|tmp|tmp/home) ' /proc/mounts | grep -vc tmpfs").Prints("4")
	c.Shell("df --output=size -BM /dev/shm /var/tmp | grep -cw 64M").Prints("2")
	c.Shell("mv ~ /tmp/moved || rmdir ~").Is("failed").Holds("busy")
	for _, file := range []string{"big", "~/big"} {
		c.Shell("head -c 160M /dev/zero >" + file).Is("ok")
	}
	c.Shell("stat -c %s big ~/big").Prints("167772160\n167772160")
}
