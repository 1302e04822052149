package audit

import (
	"encoding/json"
	"net"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Filter selects records. Each field that is set must match the record itself,
// not another of the same call.
type Filter struct {
	Call, Subject, Tool, Status string
	// Path matches that file, or anything in that folder. A relative one starts at /workspace.
	Path string
	// Host is a name, for any port, or NAME:PORT.
	Host string
	// Type must be "start" or "seal" for those records to match.
	Type string
	// Since is inclusive and Until exclusive.
	Since, Until time.Time
}

// Match reports whether f selects r.
func (f Filter) Match(r *Record) bool {
	is := func(want, have string) bool { return want == "" || want == have }
	return f.wantsType(r.Type) && is(f.Call, r.Call) && is(f.Tool, r.Tool) && is(f.Status, r.Status) &&
		(f.Subject == "" || r.Caller != nil && r.Caller.Subject == f.Subject) &&
		(f.Since.IsZero() || !r.Time.Before(f.Since)) && (f.Until.IsZero() || r.Time.Before(f.Until)) &&
		(f.Path == "" || slices.ContainsFunc(r.paths(), f.holds)) &&
		(f.Host == "" || slices.ContainsFunc(r.hosts(), f.names))
}

func (f Filter) wantsType(t string) bool {
	return t == f.Type || f.Type == "" && t != typeSeal && t != typeStart
}

func (f Filter) holds(p string) bool {
	under := func(p, dir string) bool { return p == dir || strings.HasPrefix(p, strings.TrimSuffix(dir, "/")+"/") }
	absolute := func(p string) string {
		if path.IsAbs(p) {
			return path.Clean(p)
		}
		return path.Join("/workspace", p)
	}
	return p != "" && under(absolute(p), absolute(f.Path))
}

func (f Filter) names(entry string) bool {
	entry, _, _ = strings.Cut(entry, " ") // a refusal may add its reason
	entry = strings.TrimSuffix(entry, ":")
	host, _, _ := net.SplitHostPort(entry)
	return strings.EqualFold(entry, f.Host) || strings.EqualFold(host, strings.Trim(f.Host, "[]"))
}

// targets holds the arguments that name a file or a host.
type targets struct {
	Path, Cwd, URL string
	Paths, Hosts   []string
}

func (r *Record) targets() (t targets) {
	_ = json.Unmarshal(r.Args, &t) // absent or odd arguments name nothing
	return t
}

func (r *Record) effects() Effects {
	if r.Reported == nil || r.Reported.Effects == nil {
		return Effects{}
	}
	return *r.Reported.Effects
}

func (r *Record) paths() []string {
	t, e := r.targets(), r.effects()
	paths := slices.Concat([]string{t.Path, t.Cwd}, t.Paths, e.Created, e.Changed, e.Deleted, e.Opened)
	for _, f := range r.Files {
		paths = append(paths, f.Path, f.Destination)
	}
	return paths
}

func (r *Record) hosts() []string {
	t, e := r.targets(), r.effects()
	hosts := slices.Concat(t.Hosts, r.Hosts, r.Refused, e.Hosts, e.Refused)
	if u, err := url.Parse(t.URL); err == nil {
		hosts = append(hosts, u.Host)
	}
	if r.Egress != nil {
		hosts = append(hosts, net.JoinHostPort(r.Egress.Host, strconv.Itoa(r.Egress.Port)))
	}
	return hosts
}
