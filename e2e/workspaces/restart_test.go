package workspaces

import (
	"archive/zip"
	"bytes"
	"encoding/base64"
	"io"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// demoWheel is the Python package demo, in base64.
func demoWheel(t *testing.T) string {
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	for name, content := range map[string]string{
		"demo.py":                     "answer = 42\n",
		"demo-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
		"demo-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"demo-1.0.dist-info/RECORD":   "",
	} {
		file, err := archive.Create(name)
		testkit.Check(t, err)
		_, err = io.WriteString(file, content)
		testkit.Check(t, err)
	}
	testkit.Check(t, archive.Close())
	return base64.StdEncoding.EncodeToString(wheel.Bytes())
}

func TestOnEveryBackEndFilesPackagesAndCommitsSurviveARestartAndAKill(t *testing.T) {
	testkit.Each(t, func(t *testing.T, on testkit.Target) {
		testkit.Program(t, "pip")
		h := hostWithApp(t, on, appForReview)
		makeAppARepository(h)
		c := h.Serve()
		c.Call("write_file", "path", "note", "content", "first\n").Is("ok")
		c.Call("write_file", "path", "/tmp/demo-1.0-py3-none-any.whl", "content", demoWheel(t), "encoding", "base64").Is("ok")
		install, cacheMode := "pip install -q --no-index /tmp/*.whl", "555"
		if on == testkit.Kubernetes {
			// The test cluster's image is cut down, and has no pip.
			install = "python3 -m zipfile -e /tmp/*.whl $(python3 -m site --user-site)"
		}
		if on.CopiesMounts() {
			cacheMode = "755"
		}
		toItsEnd(c, c.Shell(install+" && "+commitOnABranch)).Is("ok")
		// Go makes the folders of its module cache read-only, and npm links each program into bin.
		c.Shell(`mkdir -p $GOPATH/pkg/mod/demo $NODE_PATH/demo ~/.local/bin && echo module >$GOPATH/pkg/mod/demo/go.mod && chmod -R a-w $GOPATH/pkg/mod/demo &&
			printf '#!/bin/sh\necho program\n' >$NODE_PATH/demo/cli && chmod +x $NODE_PATH/demo/cli && ln -s ../lib/node_modules/demo/cli ~/.local/bin/demo`).
			Is("ok")
		stopServer(c)

		const look = `python3 -c 'import demo; print(demo.answer)'; demo; cat $GOPATH/pkg/mod/demo/go.mod; find $GOPATH/pkg/mod/demo -type d -printf '%m\n'
			git -C app log -1 --format=%s fix; find /tmp -maxdepth 1 -name '*.whl'; cat note app/main.txt`
		installed := "42\nprogram\nmodule\n" + cacheMode + "\nthe fix\n"
		c = h.Serve()
		toItsEnd(
			c,
			c.Shell(look),
		).Prints(installed+"first\noriginal").
			Holds("files and packages are still here", "commits in app")
		c.Shell("echo second >>note; echo edited >app/main.txt; echo later >~/later; git -C app branch later fix").Is("ok")
		killServer(c)

		c = h.Serve()
		toItsEnd(
			c,
			c.Shell(look+" ~/later; git -C app log -1 --format=%s later"),
		).Prints(installed + "first\nsecond\nedited\nlater\nthe fix")
		c.Call("review_changes").Holds("1 changed files", "+edited")
	})
}

func TestOnEveryBackEndAJobsLateEditsAreKept(t *testing.T) {
	testkit.Each(t, func(t *testing.T, on testkit.Target) {
		h := hostWithApp(t, on, "")
		signal := newHeldMock(h)
		h.Configure(appForReview + signal.Network("mock.test"))
		c := h.Serve()
		// No call follows the edits, so no reply can bring them to the host.
		job := c.Shell(signal.Fill("curl -fs http://mock.test:{http}/held && echo late >app/main.txt && echo late >note && "+
			"curl -fs http://mock.test:{http}/edited; sleep 600"), "background", true).Is("running").Field("job")
		signal.release()
		signal.await(t, "/edited")
		stopServer(c)

		c = h.Serve()
		c.Call("read_job", "job", job).Is("failed").Holds("ended with the server")
		c.Call("read_job", "job", "never").Is("failed").Holds("no such job")
		c.Shell("cat note").Prints("late")
		c.Call("review_changes").Holds("-original", "+late")
	})
}

func TestOneMoreAllowedHostChangesNothing(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := hostWithApp(t, on, "mounts: {app: {path: ~/app, mode: review, private: [build]}}")
		c := h.Serve()
		c.Shell("echo saved >note").Is("ok")
		c.Call("checkpoint", "name", "first").Is("ok")
		c.Shell("echo later >note; echo edited >app/main.txt; echo built >app/build/out").Is("ok")
		id := ownWorkspaceID(c)
		stopServer(c)

		c = h.Serve("--allow-host", "mock.test")
		c.Shell("cat note app/main.txt app/build/out").Prints("later\nedited\nbuilt")
		c.Call("review_changes").Holds("1 changed files", "+edited")
		if all := listedWorkspaces(c); len(all) != 1 || !all[id].Current {
			t.Errorf("want only %s, got %v", id, all)
		}
		c.Call("restore", "name", "first").Is("ok")
		c.Shell("cat note").Prints("saved")
	})
}

func TestWorkUnderAnotherNameIsListedAfterARestart(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := hostWithApp(t, on, appForReview)
		c := h.Serve()
		c.Shell("echo edited >app/main.txt", "sandbox", "fix-login").Is("ok")
		id := c.Call("sandbox_info", "sandbox", "fix-login").Field("workspace")
		stopServer(c)

		c = h.Serve()
		c.Shell("cat app/main.txt").Prints("original").Holds(`"fix-login"`, id, "1 unapplied change(s) in app")
		c.Shell("true").Is("ok").Lacks("fix-login")
		wantChangesListed(c, id, "1 unapplied change(s) in app")
		c.Call("review_changes", "sandbox", "fix-login").Holds("+edited")
	})
}

func TestServersOnDifferentProjectsEachFindTheirOwnWork(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		// Both mounts are named app, so that only the folder tells them apart.
		serve := func(project string) *testkit.Client { return h.Serve("--mount", h.Path(project+"/app")+":review") }
		servers, ids := map[string]*testkit.Client{}, map[string]string{}
		for _, project := range []string{"shop", "blog"} {
			h.Write(project+"/app/main.txt", "original\n")
			servers[project] = serve(project)
			servers[project].Shell("echo " + project + " | tee note >app/main.txt").Is("ok")
			ids[project] = ownWorkspaceID(servers[project])
		}
		other := map[string]string{"shop": "blog", "blog": "shop"}
		for _, restarted := range [][]string{{"shop"}, {"blog", "shop"}, {"shop", "blog"}} {
			for _, project := range restarted {
				stopServer(servers[project])
			}
			for _, project := range restarted {
				c := serve(project)
				c.Shell("cat note app/main.txt").Prints(project + "\n" + project).Holds(ids[other[project]])
				wantChangesListed(c, ids[other[project]], "1 unapplied change(s) in app, which is not mounted for review now")
				servers[project] = c
			}
		}
	})
}

func TestASecondServerOnOneProjectGetsAnotherWorkspaceAndBothAreListed(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := hostWithApp(t, on, appForReview)
		first, second := h.Serve(), h.Serve()
		first.Shell("touch app/by-first").Is("ok")
		firstID := ownWorkspaceID(first)
		second.Shell("ls app; touch app/by-second").Prints("main.txt").Holds("another server is using", firstID)
		stopServer(first)
		stopServer(second)

		c := h.Serve()
		c.Shell("ls app").Prints("by-second\nmain.txt").Holds(firstID)
		wantChangesListed(c, firstID, "1 unapplied change(s) in app")
		c.Call("restore", "workspace", firstID).Is("ok")
		c.Call("review_changes").Holds("created by-first", "created by-second")
	})
}
