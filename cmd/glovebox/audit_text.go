package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/cmd/glovebox/internal/advisor"
	"github.com/glovebox-mcp/glovebox/internal/units"
)

// printRecord gives a record one line.
func printRecord(p *printer, r *audit.Record) error {
	if p.json {
		return p.dataLine(r)
	}
	words := []string{cmp.Or(r.Caller, &audit.Caller{}).Subject, r.Tool, r.Name, cmp.Or(r.Status, r.Effect)}
	if r.Job != r.Call {
		words = append(words, r.Job)
	}
	if r.Effect != "allow" && r.Rule != "" {
		words = append(words, "rule "+r.Rule)
	}
	var args map[string]any
	_ = json.Unmarshal(r.Args, &args) // there may be none
	words = append(words, p.short(advisor.Gist(args)), destination(r.Egress))
	if len(r.Files) == 1 {
		words = append(words, p.short(r.Files[0].Path))
	} else if len(r.Files) > 1 {
		words = append(words, counted(len(r.Files), "file"))
	}
	if r.DurationMS > 0 {
		words = append(words, fmt.Sprintf("%.1f ms", r.DurationMS))
	}
	if r.Count > 0 {
		words = append(words, fmt.Sprint("count ", r.Count))
	}
	words = append(append(words, approvers(r)...), p.short(r.Reason))
	p.line(
		"%s  %-9s  %s  %s",
		localTime(r.Time),
		r.Type,
		cmp.Or(r.Call, "-"),
		strings.Join(slices.DeleteFunc(words, func(w string) bool { return w == "" }), "  "),
	)
	return nil
}

func destination(e *audit.Egress) string {
	if e == nil {
		return ""
	}
	return strings.TrimSpace(e.Method + " " + net.JoinHostPort(e.Host, strconv.Itoa(e.Port)) + e.Path)
}

func approvers(r *audit.Record) (list []string) {
	for _, a := range r.Approvals {
		list = append(list, strings.TrimSuffix(a.ID+" by "+a.By, " by "))
	}
	return list
}

// tellRecord prints all of a record that concerns its call.
func tellRecord(p *printer, r *audit.Record) {
	p.line("%s  %s  (chain %s, record %d)", localTime(r.Time), r.Type, r.Chain, r.Seq)
	if r.Type == "decision" {
		tellCall(p, r)
	}
	if r.Effect != "" {
		p.field("effect", byRule(r.Effect, r.Rule, ""))
	}
	p.field("policy", r.Policy)
	p.field("approvals", approvers(r)...)
	p.field("status", r.Status)
	p.field("reason", r.Reason)
	p.field("job", r.Job)
	if r.DurationMS > 0 {
		p.field("took", fmt.Sprintf("%.1f ms", r.DurationMS))
	}
	if s := r.Sandbox; s != nil {
		p.field("sandbox", strings.Join(strings.Fields(s.Name+" "+s.ID), " "))
		p.field("back end", s.Backend)
		p.field("image", s.Image)
		p.field("holds", pairs(s.Mounts, ":")...)
		p.field("labels", s.Labels...)
	}
	if e := r.Egress; e != nil {
		p.field("to", destination(e))
		p.field("address", e.Address)
		p.field("bytes", fmt.Sprint(e.Sent, " sent"), fmt.Sprint(e.Received, " received"))
		p.field("secrets", e.Secrets...)
	}
	for _, f := range r.Files {
		facts := slices.Concat([]string{f.Path, units.Size(f.Size).String(), f.SHA256, f.Destination}, f.Flags)
		if f.Protected {
			facts = append(facts, "protected")
		}
		p.field(cmp.Or(f.Kind, "file"), slices.DeleteFunc(facts, func(fact string) bool { return fact == "" })...)
	}
	p.field("reached", r.Hosts...)
	p.field("refused", r.Refused...)
	p.field("flags", r.Flags...)
	p.field("output hash", r.OutputHash)
	if r.Reported != nil {
		tellReported(p, r.Reported)
	}
}

func tellCall(p *printer, r *audit.Record) {
	p.field("tool", r.Tool)
	p.field("transport", r.Transport)
	var args map[string]any
	_ = json.Unmarshal(r.Args, &args) // there may be none
	for _, name := range slices.Sorted(maps.Keys(args)) {
		text, isText := args[name].(string)
		if !isText {
			encoded, _ := json.Marshal(args[name])
			text = string(encoded)
		}
		if strings.Contains(text, "\n") {
			p.field("argument", name+":")
			p.quote(text)
		} else if text != "" {
			p.field("argument", name+": "+text)
		}
	}
	if r.ArgsMasked {
		p.field("masked", "the arguments are masked, cut or left out")
	}
	p.field("their hash", r.ArgsHash)
	if c := r.Caller; c != nil {
		p.field("caller", strings.Join(append([]string{c.Subject}, c.Holders...), " > ")+", from "+c.Issuer)
		p.field("owner", c.Owner)
		for _, id := range c.Links {
			p.field("token link", id)
		}
		if grant := new(capabilities.Grant); json.Unmarshal(c.Grant, grant) == nil {
			printGrant(p, *grant)
		}
	}
}

func tellReported(p *printer, reported *audit.Reported) {
	p.line("  The sandbox reported:")
	if reported.ExitCode != nil {
		p.field("exit code", strconv.Itoa(*reported.ExitCode))
	}
	p.field("limit", reported.Limit)
	p.field("used", amounts(reported.Resources)...)
	if e := reported.Effects; e != nil {
		p.field("created", e.Created...)
		p.field("changed", e.Changed...)
		p.field("deleted", e.Deleted...)
		p.field("opened", e.Opened...)
		p.field("programs", e.Programs...)
		p.field("reached", e.Hosts...)
		p.field("refused", e.Refused...)
		p.field("incomplete", e.Incomplete)
	}
}
