package gate

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"sync"

	"github.com/rs/zerolog"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/gate/oidc"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/hostname"
	"github.com/glovebox-mcp/glovebox/internal/state"
	"github.com/glovebox-mcp/glovebox/internal/telemetry"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/egress"
	"github.com/glovebox-mcp/glovebox/sanitize"
	"github.com/glovebox-mcp/glovebox/tools"
	"github.com/glovebox-mcp/glovebox/workspace"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

// Options are what a gate is made from.
type Options struct {
	State     *state.State
	Log       zerolog.Logger
	Telemetry *telemetry.Telemetry
	Server    string
	Backend   func(context.Context) (sandbox.Backend, error)
	Remote    bool
	// Listeners gives the server's own addresses, which no sandbox may reach.
	Listeners func() []netip.AddrPort
}

// Gate is safe for concurrent use.
type Gate struct {
	Options
	Config     *config.Config
	Workspaces *workspace.Manager

	set        *tools.Set
	policy     *policies.Live
	conditions *policies.Conditions
	verifier   *capabilities.Verifier
	provider   *oidc.Provider
	sanitizer  *sanitize.Sanitizer
	admission  *admission
	ledger     *ledger
	own        ownToken
	violations violations
	closing    sync.Once
}

// New checks all that the config names. It starts no sandbox.
func New(options Options) (*Gate, error) {
	c := options.State.Config
	g := &Gate{Options: options, Config: c, admission: newAdmission(c.Admission)}
	g.ledger = newLedger(g)
	for name, mount := range c.Mounts {
		if mount.Path == "" {
			continue
		}
		if err := view.Check(
			mount.Path,
			view.Rules{Hide: mount.Hide, Show: mount.Show, Private: mount.Private, Forbidden: c.Forbidden()},
		); err != nil {
			return nil, fmt.Errorf("the mount %s: %w", name, err)
		}
	}
	secrets, err := c.SecretValues()
	if err != nil {
		return nil, err
	}
	if g.sanitizer, err = sanitize.New(
		sanitize.Options{Secrets: withProxyPassword(secrets, c), Patterns: c.Sanitizer.Patterns},
	); err != nil {
		return nil, err
	}
	if g.set, err = tools.NewSet(c); err != nil {
		return nil, err
	}
	catalog := g.set.Catalog()
	g.conditions = policies.NewConditions(catalog)
	if g.policy, err = policies.Watch(c.Policy, catalog, g.policyChanged); err != nil {
		return nil, err
	}
	if g.verifier, err = options.State.Verifier(); err != nil {
		return nil, err
	}
	if g.provider, err = oidc.New(c.OIDC); err != nil {
		return nil, err
	}
	proxy, err := g.newProxy(secrets)
	if err != nil {
		return nil, err
	}
	g.State.Log.Preamble(g.configRecord(), g.policyRecord(g.policy.Current()))
	g.Workspaces = workspace.New(
		workspace.Options{
			Config:   c,
			Store:    g.State.Store,
			Proxy:    proxy,
			Log:      g.Log,
			Server:   g.Server,
			Backend:  g.Backend,
			Standing: g.standing,
			Remote:   g.Remote,
		},
	)
	g.Telemetry.Gauges(g.Workspaces.Counts)
	return g, nil
}

// withProxyPassword has the upstream proxy's password masked like a secret, in the recorded config too.
func withProxyPassword(secrets map[string]string, c *config.Config) map[string]string {
	masked := map[string]string{}
	for name, value := range secrets {
		masked[name] = value
	}
	if proxy, err := url.Parse(c.Network.UpstreamProxy); err == nil {
		if password, _ := proxy.User.Password(); len(password) >= 4 {
			masked["upstream_proxy"] = password
		}
	}
	return masked
}

func (g *Gate) newProxy(values map[string]string) (*egress.Proxy, error) {
	n := g.Config.Network
	options := egress.Options{
		AllowPrivate:   n.AllowPrivate,
		Addresses:      map[string][]netip.Addr{},
		MaxConnections: n.MaxConnections,
		Own:            g.Listeners,
		Mask:           g.sanitizer.MaskSecrets,
	}
	for name, secret := range g.Config.Secrets {
		options.Secrets = append(
			options.Secrets,
			egress.Secret{Name: name, Value: values[name], Hosts: secret.Hosts, Headers: secret.Headers},
		)
	}
	for name, addresses := range n.Addresses {
		name, _ = hostname.Parse(name)
		for _, address := range addresses {
			options.Addresses[name] = append(options.Addresses[name], netip.MustParseAddr(address))
		}
	}
	if n.UpstreamProxy != "" {
		options.Upstream, _ = url.Parse(n.UpstreamProxy)
	}
	for _, file := range n.ExtraCAs {
		pem, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("network.extra_cas: %w", err)
		}
		options.ExtraCAs = append(append(options.ExtraCAs, pem...), '\n')
	}
	return egress.New(options)
}

func (g *Gate) configRecord() audit.Record {
	text := g.Config.Text
	if g.Config.Changes != "" {
		text += "\n# From the command line: " + g.Config.Changes + "\n"
	}
	return audit.Record{Type: "config", Name: g.Config.File, Text: g.sanitizer.Text(text, nil)}
}

func (g *Gate) policyRecord(p *policies.Policy) audit.Record {
	return audit.Record{Type: "policy", Name: p.Name(), Policy: p.Hash(), Text: g.sanitizer.Text(p.Text(), nil)}
}

// policyChanged lets a new policy take force only once its text is on record.
func (g *Gate) policyChanged(p *policies.Policy, broken error) error {
	record := audit.Record{Type: "lifecycle"}
	if broken != nil {
		g.Log.Error().Err(broken).Msg("the policy file is broken, so the last good one stays in force")
		record.Reason = g.sanitizer.Text("the last good policy stays in force: "+broken.Error(), nil)
	} else {
		record = g.policyRecord(p)
	}
	appended := record
	if _, err := g.State.Log.Append(&appended); err != nil || broken != nil {
		return err
	}
	g.State.Log.Preamble(record)
	g.Log.Info().Str("policy", p.Name()).Msg("loaded the changed policy")
	return nil
}

// Close ends every sandbox, and writes what was only counted so far.
func (g *Gate) Close() {
	g.closing.Do(func() {
		g.Workspaces.Close()
		g.provider.Close()
		g.ledger.flush()
	})
}
