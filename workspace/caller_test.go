package workspace

import (
	"testing"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/workspace/storage"
)

type change = func(*capabilities.Authority)

func minted(changes ...change) Caller {
	a := &capabilities.Authority{Issuer: "i", Subject: "ann", Grant: capabilities.Grant{
		Tools: []string{"run_*"}, Hosts: []string{"*.a.test"}, Mounts: map[string]capabilities.Mode{"app": capabilities.Review},
	}}
	for _, change := range changes {
		change(a)
	}
	a.Owner = capabilities.OwnerOf(a.Issuer, a.Subject, a.Holders, a.Grant, a.Conditions)
	return Caller{Authority: a}
}

func selfSigned(client string, changes ...change) Caller {
	return Caller{Authority: minted(changes...).Authority, SelfSigned: true, Client: client}
}

func recordOf(c Caller, folders map[string]bool) storage.Record {
	r := storage.Record{Name: "default", Folders: folders}
	c.sign(&r)
	return r
}

func TestWhoSharesAWorkspaceAndWhoSeesIt(t *testing.T) {
	for name, c := range map[string]struct {
		other                     change
		shares, sees, seenByOther bool
	}{
		"a budget":        {func(a *capabilities.Authority) { a.Grant.Budget.Calls = 9 }, true, true, true},
		"a limit":         {func(a *capabilities.Authority) { a.Grant.Limits.CPUs = 0.5 }, true, true, true},
		"fewer tools":     {func(a *capabilities.Authority) { a.Grant.Tools = []string{"run_code"} }, false, true, false},
		"fewer hosts":     {func(a *capabilities.Authority) { a.Grant.Hosts = []string{"b.a.test"} }, false, true, false},
		"a lesser mode":   {func(a *capabilities.Authority) { a.Grant.Mounts["app"] = capabilities.ReadOnly }, false, true, false},
		"a secret":        {func(a *capabilities.Authority) { a.Grant.Secrets = []string{"KEY"} }, false, false, true},
		"more to ask for": {func(a *capabilities.Authority) { a.Grant.Askable = []string{"mount:data:ro"} }, false, false, true},
		"other hosts":     {func(a *capabilities.Authority) { a.Grant.Hosts = []string{"b.test"} }, false, false, false},
		"a condition":     {func(a *capabilities.Authority) { a.Conditions = []string{"false"} }, false, true, false},
		"a holder":        {func(a *capabilities.Authority) { a.Holders = []string{""} }, false, true, false},
		"another subject": {func(a *capabilities.Authority) { a.Subject = "bob" }, false, false, false},
		"another issuer":  {func(a *capabilities.Authority) { a.Issuer = "j" }, false, false, false},
	} {
		one, other := minted(), minted(c.other)
		got := [3]bool{one.Owner() == other.Owner(), one.sees(recordOf(other, nil), nil), other.sees(recordOf(one, nil), nil)}
		if want := [3]bool{c.shares, c.sees, c.seenByOther}; got != want {
			t.Errorf("%s: shares, sees and is seen: got %v, want %v", name, got, want)
		}
	}
	holder := func(name string) Caller {
		return minted(func(a *capabilities.Authority) { a.Holders = []string{name} })
	}
	if holder("a").sees(recordOf(holder("b"), nil), nil) {
		t.Error("one holder sees another's")
	}
}

func TestTheConfigHasNoSayInTheSelfSignedTokensWorkspaces(t *testing.T) {
	ide := selfSigned("ide")
	edited := selfSigned("ide", func(a *capabilities.Authority) { a.Issuer, a.Grant = "acme", capabilities.Grant{} })
	if ide.Owner() != edited.Owner() || ide.tenant() != edited.tenant() || ide.Owner() == selfSigned("chat").Owner() {
		t.Error("only the client's name may tell them apart")
	}
	offered := map[string]bool{"/app": true, "/data": false}
	wrapped := recordOf(ide, nil)
	wrapped.Name = ServerPrefix + "files"
	for name, c := range map[string]struct {
		storage.Record
		sees bool
	}{
		"its own, from another project":         {recordOf(ide, map[string]bool{"/other": true}), true},
		"another client's, in this project":     {recordOf(selfSigned("chat"), map[string]bool{"/app": true, "/data": false}), true},
		"the same, with a folder that it lacks": {recordOf(selfSigned("chat"), map[string]bool{"/app": true, "/payroll": false}), false},
		"another client's, with no project":     {recordOf(selfSigned("chat"), nil), false},
		"a minted token's":                      {recordOf(minted(), map[string]bool{"/app": true}), false},
		"a wrapped server's":                    {wrapped, false},
	} {
		if got := ide.sees(c.Record, offered); got != c.sees {
			t.Errorf("%s: sees is %v", name, got)
		}
	}
	if minted().sees(recordOf(ide, nil), offered) {
		t.Error("a minted token sees the self-signed token's")
	}
}

func TestWhoseCallAnEventIs(t *testing.T) {
	var all jobs
	calls := map[string]*Call{}
	for _, run := range []wire.Run{{Job: "py1", Interpreter: "python"}, {Job: "sh"}, {Job: "py2", Interpreter: "python"}, {Job: "py3", Interpreter: "python"}} {
		calls[run.Job] = &Call{Name: run.Job}
		all.add(run, calls[run.Job])
	}
	finish := func(id string) { all.change(id, func(j *job) { j.finished = true }) }
	expect := func(event wire.Event, want string, wantKnown bool) {
		t.Helper()
		if got, known := all.callOf(event); got.Name != want || known != wantKnown {
			t.Errorf("%+v: got %s, %v", event, got.Name, known)
		}
	}
	kept := wire.Event{Job: "py1", Interpreter: "python"}
	expect(kept, "py1", true)
	finish("py1")
	finish("sh")
	expect(kept, "py2", true)
	expect(wire.Event{Job: "py1"}, "py1", true) // its child
	expect(wire.Event{Job: "sh"}, "sh", true)
	finish("py2")
	finish("py3")
	expect(kept, "py3", true)
	expect(wire.Event{}, "py3", false)
	expect(wire.Event{Job: "made-up"}, "py3", false)
	all.handTo(calls["sh"])
	expect(wire.Event{Job: "py1"}, "sh", true)
}
