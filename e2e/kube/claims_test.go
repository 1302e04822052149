package kube

import (
	"fmt"
	"os"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

const volumeAndClaim = `
apiVersion: v1
kind: PersistentVolume
metadata: {name: shared}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteMany], hostPath: {path: %q}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: shared, namespace: claims-sandboxes}
spec: {volumeName: shared, accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}
`

func TestAClaimIsMountedAsTheTokenSays(t *testing.T) {
	t.Parallel()
	h := hostFor(t, "claims", "claims-sandboxes", "", "mounts: {data: {claim: shared, mode: rw}}")
	h.Write("volume/given.txt", "given")
	testkit.Check(t, os.Chmod(h.Path("volume"), 0o777))
	run(t, fmt.Sprintf(volumeAndClaim, h.Path("volume")), "kubectl", "apply", "-f", "-")
	site := h.ServeHTTP()
	kubectl(
		t,
		"claims-sandboxes",
		"wait",
		"pvc/shared",
		"--for",
		"jsonpath={.status.phase}=Bound",
		"--timeout",
		longestWait.String(),
	)
	site.Client(h.Mint("writer", "--mount", "data:rw")).Shell("cp data/given.txt data/made.txt").Is("ok")
	site.Client(h.Mint("reader", "--mount", "data:ro")).
		Shell("cat data/made.txt; touch data/more").
		Is("failed").
		Holds("given", "Read-only")
	if h.Read("volume/made.txt") != "given" || h.Has("volume/more") {
		t.Error("the volume does not have just what the writer wrote")
	}
}
