package operator

import "github.com/glovebox-mcp/glovebox/audit"

// Workspace says which one an act is about, and whose it is.
type Workspace struct {
	ID, Name               string
	Issuer, Subject, Owner string
	Labels                 []string
}

func (d *Desk) about(w Workspace, name, what string) audit.Record {
	r := d.lifecycle(name, what)
	r.Caller = &audit.Caller{Issuer: w.Issuer, Subject: w.Subject, Owner: w.Owner}
	r.Sandbox = &audit.Sandbox{Name: w.Name, Workspace: w.ID, Labels: w.Labels}
	return r
}

// ExportWorkspace records that a workspace's data leaves for a folder, and then has export copy it.
func (d *Desk) ExportWorkspace(w Workspace, dir string, export func() error) error {
	r := d.about(w, "export_workspace", "workspace exported")
	r.Text = dir
	return d.recordThenAct(r, export)
}

// RemoveWorkspace has remove delete a workspace, and then records that.
func (d *Desk) RemoveWorkspace(w Workspace, forced bool, remove func() error) error {
	what := "workspace removed"
	if forced {
		what += " with --force"
	}
	return d.actThenRecord(d.about(w, "remove_workspace", what), remove)
}
