// Package kube tests the Kubernetes back end and the Helm chart, on the cluster that .ci/kube starts.
package kube

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

const (
	serverImage = "local.test/glovebox:1"
	node        = "10.99.0.1"
	longestWait = 4 * time.Minute
)

func needCluster(t testing.TB) {
	t.Helper()
	if os.Getenv("GLOVEBOX_TEST_CLUSTER") == "" {
		t.Skip("`make test-kube` runs this test")
	}
}

// run runs a program as the cluster's administrator.
func run(t testing.TB, stdin, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	command := exec.Command(program, args...)
	command.Dir, command.Stdin, command.Stderr = testkit.Root(), strings.NewReader(stdin), &stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s%s", program, args[0], err, output, &stderr)
	}
	return strings.TrimSpace(string(output))
}

func kubectl(t testing.TB, namespace string, args ...string) string {
	t.Helper()
	return run(t, "", "kubectl", append([]string{"--namespace", namespace}, args...)...)
}

func pods(t testing.TB, namespace string) []string {
	t.Helper()
	return strings.Fields(kubectl(t, namespace, "get", "pods", "-o", "jsonpath={.items[*].metadata.name}"))
}

func noPodStays(t testing.TB, namespace string) {
	t.Helper()
	testkit.Eventually(t, longestWait, "no pod is left in "+namespace, func() bool {
		time.Sleep(500 * time.Millisecond)
		return len(pods(t, namespace)) == 0
	})
}

func installChart(t testing.TB, release, values string) {
	t.Helper()
	run(
		t,
		values,
		"helm",
		"install",
		release,
		"deploy/helm/glovebox",
		"--namespace",
		release,
		"--create-namespace",
		"--values",
		"-",
		"--set",
		"image="+serverImage+",config.sandbox.image=glovebox-sandbox,plainHTTP=true",
	)
}

// hostFor is a host on the node, with the service account of a release of its own that has no replicas.
// The cluster enforces the chart's NetworkPolicy only if the namespace's name ends in -sandboxes.
func hostFor(t testing.TB, release, namespace, sandbox, more string) *testkit.Host {
	t.Helper()
	needCluster(t)
	installChart(t, release, "replicas: 0\nsandboxes: {namespace: "+namespace+"}")
	kubectl(t, namespace, "wait", "--for=create", "serviceaccount/default", "--timeout", longestWait.String())
	h := testkit.NewHost(t, testkit.Kubernetes)
	suite, err := os.ReadFile(os.Getenv("GLOVEBOX_TEST_KUBECONFIG"))
	testkit.Check(t, err)
	cluster, _, _ := strings.Cut(string(suite), "users:")
	token := kubectl(t, release, "create", "token", release)
	h.Env = append(h.Env, "KUBECONFIG="+h.Write("kubeconfig", cluster+"users: [{name: test, user: {token: "+token+"}}]\n"))
	h.Configure("sandbox: {kubernetes: {namespace: " + namespace + "}, " + sandbox + "}\n" + more)
	return h
}

// .ci/kube runs this before it starts the cluster, which it then gives the images.
func TestTheImagesBuild(t *testing.T) {
	needCluster(t)
	run(t, "", "docker", "tag", testkit.ServerImage(t), serverImage)
	run(
		t,
		"FROM glovebox-test-busybox\nENTRYPOINT [\"/bin/sleep\", \"2147483647\"]",
		"docker",
		"build",
		"--quiet",
		"--tag",
		"local.test/pause:1",
		"-",
	)
	// Copying the whole standard image to the cluster would take longer than the tests.
	run(t, "", "bash", "-o", "pipefail", "-c", `docker run --rm --network none --user 0 --log-driver none glovebox-sandbox \
		tar -c -C / --one-file-system --exclude=./usr/{include,lib/gcc,lib/python3,'lib/python3.*/test','lib/*.a',share/{fonts,locale,perl,unicode}} . |
		docker import - local.test/sandbox:1`)
	if version := run(t, "", "docker", "run", "--rm", "--network", "none", serverImage, "version"); version == "" {
		t.Error("the server in the image printed no version")
	}
}
