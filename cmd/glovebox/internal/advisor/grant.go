package advisor

import (
	"cmp"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/hostname"
	"github.com/glovebox-mcp/glovebox/internal/paths"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/tools"
)

type set map[string]bool

func (s set) sorted() []string { return slices.Sorted(maps.Keys(s)) }

func (s set) covers(other set) bool {
	return !slices.ContainsFunc(other.sorted(), func(member string) bool { return !s[member] })
}

// used gathers what calls took from their tokens.
type used struct {
	subjects, tools, hosts, secrets, askable set
	mounts                                   map[string]capabilities.Mode
}

func newUsed() *used { return &used{set{}, set{}, set{}, set{}, set{}, map[string]capabilities.Mode{}} }

// pathOnly tools touch nothing but the paths that they name. The value says whether they write there.
var pathOnly = map[string]bool{
	"read_file": false, "list_files": false, "search_files": false, "export_files": false, "download_file": false,
	"write_file": true, "edit_file": true, "upload_file": true,
}

var mountless = []string{
	"fetch_url",
	"request_access",
	"sandbox_info",
	"reset_sandbox",
	"read_job",
	"stop_job",
	"checkpoint",
	"restore",
}

// call notes a call that went ahead. args is nil when they were masked.
func (u *used) call(in policies.Input) {
	args, held := tools.Args(in.Args), in.Sandbox.Mounts
	u.subjects[in.Caller.Subject], u.tools[in.Tool] = true, true
	writes, isPathOnly := pathOnly[in.Tool]
	switch {
	case in.Tool == "request_access":
		hosts, _ := args["hosts"].([]string)
		for _, host := range hosts {
			u.askable[host] = true
		}
		if mount := args.Text("mount"); mount != "" {
			u.askable["mount:"+mount] = true
		}
	case in.Tool == "review_changes" || in.Tool == "apply_changes":
		for _, m := range held {
			if m.Mode == string(capabilities.Review) && (args == nil || args.Text("mount") == m.Name) {
				u.mount(m, true)
			}
		}
	case isPathOnly && args != nil:
		listed, _ := args["paths"].([]string)
		u.paths(held, append(slices.Clone(listed), args.Text("path")), writes)
	case !slices.Contains(mountless, in.Tool):
		// What code reads is not recorded, so any mount may have been needed.
		u.paths(held, []string{wire.Workspace}, writes)
	}
}

// paths notes the mounts that hold any of the names, or lie below one.
func (u *used) paths(held []policies.Mount, names []string, written bool) {
	for _, m := range held {
		top := wire.Workspace + "/" + m.Name
		if slices.ContainsFunc(names, func(p string) bool { return p != "" && (paths.Within(p, top) || paths.Within(top, p)) }) {
			u.mount(m, written)
		}
	}
}

func (u *used) mount(m policies.Mount, written bool) {
	mode := capabilities.ReadOnly
	if written {
		mode = capabilities.Mode(m.Mode)
	}
	if have, seen := u.mounts[m.Name]; !seen || have.Least(mode) == have {
		u.mounts[m.Name] = mode
	}
}

// event notes what a call went on to do.
func (u *used) event(r *audit.Record, held []policies.Mount) {
	if e := r.Egress; e != nil && (r.Effect == "allow" || r.Status == "closed") {
		u.host(net.JoinHostPort(e.Host, strconv.Itoa(e.Port)))
		for _, name := range e.Secrets {
			u.secrets[name] = true
		}
	}
	for _, host := range r.Hosts {
		u.host(host)
	}
	if r.Reported == nil || r.Reported.Effects == nil {
		return
	}
	effects := r.Reported.Effects
	for _, path := range slices.Concat(effects.Created, effects.Changed, effects.Deleted) {
		if withheld(path) {
			path = wire.Workspace
		} else if !strings.HasPrefix(path, "/") {
			path = wire.Workspace + "/" + path
		}
		u.paths(held, []string{path}, true)
	}
	if effects.Incomplete != "" {
		u.paths(held, []string{wire.Workspace}, true)
	}
}

func (u *used) host(address string) {
	// A wildcard in a record would turn one host into many.
	if pattern, err := hostname.ParsePattern(
		strings.TrimSuffix(strings.TrimSuffix(address, ":443"), ":80"),
	); err == nil &&
		!strings.Contains(address, "*") {
		u.hosts[pattern.String()] = true
	}
}

func (u *used) grant() capabilities.Grant {
	return capabilities.Grant{
		Tools:   u.tools.sorted(),
		Mounts:  u.mounts,
		Hosts:   u.hosts.sorted(),
		Secrets: u.secrets.sorted(),
		Askable: u.askable.sorted(),
	}
}

// mintLine is the command that gives the grant.
func (u *used) mintLine() string {
	words := []string{"glovebox", "token", "mint"}
	add := func(flag string, values ...string) {
		for _, value := range values {
			words = append(words, flag, shellWord(value))
		}
	}
	subject := ""
	if len(u.subjects) == 1 {
		subject = u.subjects.sorted()[0]
	}
	add("--subject", cmp.Or(subject, "agent"))
	add("--tool", u.tools.sorted()...)
	for _, name := range slices.Sorted(maps.Keys(u.mounts)) {
		add("--mount", name+":"+string(u.mounts[name]))
	}
	add("--host", u.hosts.sorted()...)
	add("--secret", u.secrets.sorted()...)
	add("--askable", u.askable.sorted()...)
	return strings.Join(words, " ")
}

var plainWord = regexp.MustCompile(`^[\w.:@/-]+$`)

// shellWord quotes text so that it is one word in a shell, and stays on its line of a comment.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return '?'
		}
		return r
	}, strings.ReplaceAll(text, "'", `'\''`)) + "'"
}
