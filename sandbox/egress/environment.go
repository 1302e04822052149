package egress

import (
	"slices"
	"strings"
)

// The guest listens at this address and writes these files.
const (
	proxyURL    = "http://127.0.0.1:17469"
	bundlePath  = "/tmp/.glovebox/ca.pem"
	preloadPath = "/tmp/.glovebox/proxy.js"
	ownLoopback = "localhost,127.0.0.1,0.0.0.0,::1"
)

var proxySettings = []string{
	"HTTP_PROXY=" + proxyURL, "http_proxy=" + proxyURL,
	"HTTPS_PROXY=" + proxyURL, "https_proxy=" + proxyURL,
	// Not socks5h://, which stops httpx unless an extra package is installed.
	"ALL_PROXY=" + proxyURL, "all_proxy=" + proxyURL,
	"NO_PROXY=" + ownLoopback, "no_proxy=" + ownLoopback,
	"NODE_USE_ENV_PROXY=1", "NODE_OPTIONS=--require=" + preloadPath,
}

var bundleVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT",
	"NODE_EXTRA_CA_CERTS", "npm_config_cafile", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO",
}

func isReserved(variable string) bool {
	return slices.Contains(bundleVariables, variable) ||
		slices.ContainsFunc(proxySettings, func(s string) bool { return strings.HasPrefix(s, variable+"=") })
}

// Environment gives the variables of a sandbox that holds the named secrets,
// and the PEM for the guest to append to the image's roots. Both stay the same
// between calls until the CA rotates, once a day. Unknown names are left out.
func (p *Proxy) Environment(secrets []string) (env []string, ca []byte) {
	env = slices.Clone(proxySettings)
	var hosts []string
	for _, s := range p.held(secrets) {
		env = append(env, s.Name+"="+Placeholder(s.Name))
		hosts = append(hosts, s.Hosts...)
	}
	if len(hosts) > 0 {
		slices.Sort(hosts)
		// Without a CA the Session refuses these hosts, and says so.
		if a, err := p.signers.current(slices.Compact(hosts)); err == nil {
			ca = append(ca, a.pem...)
		}
	}
	if ca = append(ca, p.extraCAs...); len(ca) > 0 {
		for _, variable := range bundleVariables {
			env = append(env, variable+"="+bundlePath)
		}
	}
	return env, ca
}
