package sanitize

import "strings"

// A format is a kind of credential that a prefix gives away.
type format struct {
	kind     string
	prefixes string // separated by "|"; each of three bytes or more
	shape    []step // what follows the prefix
	// A weak prefix also occurs in ordinary text. It must start a word, and the rest must look random.
	weak bool
	// special, if set, replaces shape. It is given the prefix's span, and
	// returns the hits and how far it has read.
	special func(hits []hit, kind, text string, start, body int) ([]hit, int)
	anyCase bool
}

// A step is a run of a class, after a literal.
type step struct {
	literal  string
	class    class
	min, max int
}

const longestToken = 16 << 10

func atLeast(c class, n int) step { return step{class: c, min: n, max: longestToken} }
func exactly(c class, n int) step { return step{class: c, min: n, max: n} }

func (s step) after(literal string) step {
	s.literal = literal
	return s
}

func strong(kind, prefixes string, shape ...step) format {
	return format{kind: kind, prefixes: prefixes, shape: shape}
}

func weak(kind, prefixes string, shape ...step) format {
	return format{kind: kind, prefixes: prefixes, shape: shape, weak: true}
}

// formats is tried in order, so of two that share a start the longer prefix comes first.
var formats = []format{
	strong("age-key", "AGE-SECRET-KEY-1", atLeast(upper|digit, 58)),
	strong("anthropic-key", "sk-ant-", atLeast(base64URL, 24)),
	strong("atlassian-token", "ATATT3", atLeast(base64URL|equals, 100)),
	{kind: "aws-access-key", prefixes: "AKIA|ASIA|ABIA|ACCA", special: findAccessKey},
	strong("buildkite-token", "bkua_", atLeast(hexDigit, 40)),
	weak("databricks-token", "dapi", exactly(hexDigit, 32)),
	strong("digitalocean-token", "dop_v1_|doo_v1_|dor_v1_", atLeast(hexDigit, 64)),
	strong("docker-token", "dckr_pat_|dckr_oat_", atLeast(base64URL, 24)),
	strong("doppler-token", "dp.pt.|dp.ct.|dp.sa.", atLeast(alnum, 40)),
	strong("figma-token", "figd_", atLeast(base64URL, 36)),
	strong("github-token", "ghp_|gho_|ghu_|ghs_|ghr_", atLeast(alnum, 30)),
	strong("github-token", "github_pat_", atLeast(alnum, 22), atLeast(alnum, 40).after("_")),
	strong("gitlab-token", "glpat-|gldt-|glrt-|glptt-|glcbt-", atLeast(base64URL, 20)),
	weak("google-api-key", "AIza", exactly(base64URL, 35)),
	strong("google-client-secret", "GOCSPX-", atLeast(base64URL, 28)),
	strong("google-oauth-token", "ya29.", atLeast(dotted, 40)),
	strong("grafana-token", "glsa_", atLeast(alnum, 32), atLeast(hexDigit, 8).after("_")),
	strong("grafana-token", "glc_eyJ", atLeast(padded, 32)),
	weak("groq-key", "gsk_", atLeast(alnum, 48)),
	weak("huggingface-token", "hf_", atLeast(alnum, 34)),
	{kind: "jwt", prefixes: "eyJ", special: findJWT},
	strong("linear-key", "lin_api_", atLeast(alnum, 40)),
	weak("mailgun-key", "key-", exactly(hexDigit, 32)),
	strong("netlify-token", "nfp_", atLeast(alnum, 36)),
	strong("new-relic-key", "NRAK-", atLeast(upper|digit, 27)),
	weak("notion-token", "ntn_", atLeast(alnum, 40)),
	weak("npm-token", "npm_", atLeast(alnum, 36)),
	strong("onepassword-token", "ops_eyJ", atLeast(padded|base64URL, 100)),
	strong("openrouter-key", "sk-or-v1-", atLeast(hexDigit, 64)),
	strong("openai-key", "sk-proj-|sk-svcacct-|sk-admin-", atLeast(base64URL, 24)),
	weak("openai-key", "sk-", atLeast(alnum, 32)),
	strong("perplexity-key", "pplx-", atLeast(alnum, 48)),
	strong("planetscale-token", "pscale_tkn_|pscale_pw_|pscale_oauth_", atLeast(base64URL, 32)),
	strong("postman-key", "PMAK-", atLeast(hexDigit, 24), atLeast(hexDigit, 34).after("-")),
	strong("pulumi-token", "pul-", exactly(hexDigit, 40)),
	strong("pypi-token", "pypi-AgE", atLeast(base64URL, 50)),
	weak("replicate-token", "r8_", atLeast(alnum, 37)),
	strong("rubygems-key", "rubygems_", atLeast(hexDigit, 48)),
	strong("sendgrid-key", "SG.", exactly(base64URL, 22), atLeast(base64URL, 43).after(".")),
	strong("sentry-token", "sntrys_|sntryu_", atLeast(padded|underscore, 60)),
	strong("shopify-token", "shpat_|shpca_|shppa_|shpss_", atLeast(hexDigit, 32)),
	strong("slack-token", "xoxb-|xoxp-|xoxa-|xoxr-|xoxs-|xoxe-|xapp-", atLeast(digit, 1), atLeast(alnum|dash, 10).after("-")),
	strong("square-token", "sq0atp-|sq0csp-", atLeast(base64URL, 22)),
	strong("stripe-key", "sk_live_|sk_test_|rk_live_|rk_test_", atLeast(alnum, 20)),
	strong("stripe-webhook-secret", "whsec_", atLeast(padded, 32)),
	strong("supabase-token", "sbp_", atLeast(hexDigit, 40)),
	strong("tailscale-key", "tskey-", atLeast(lower, 3), atLeast(alnum, 8).after("-"), atLeast(alnum, 20).after("-")),
	weak("vault-token", "hvs.|hvb.", atLeast(base64URL, 24)),
	weak("xai-key", "xai-", atLeast(alnum, 70)),

	// These are known by what stands before them, which is left as it is.
	labelled("aws-secret-key", "secret_access_key|secretAccessKey", exactly(base64Std, 40)),
	labelled("aws-session-token", "aws_session_token", atLeast(padded, 100)),
	labelled("azure-key", "AccountKey|SharedAccessKey", atLeast(padded, 43)),
	labelled("bearer-token", "bearer ", atLeast(dotted|padded|tilde, 24)),
	labelled("discord-webhook", ".com/api/webhooks/", atLeast(digit, 15), atLeast(base64URL, 60).after("/")),
	labelled(
		"slack-webhook",
		"hooks.slack.com/services/",
		atLeast(alnum, 8),
		atLeast(alnum, 8).after("/"),
		atLeast(alnum, 20).after("/"),
	),
	{kind: "basic-auth", prefixes: "basic ", anyCase: true, special: findBasic},
	{kind: "url-password", prefixes: "://", special: findURLPassword},

	{kind: privateKey, prefixes: "--BEGIN |-- BEGIN SSH2 ", special: findKeyAfter},
	{kind: privateKey, prefixes: "Private-Lines: ", special: findPuTTYKey},
	{kind: privateKey, prefixes: "--END ", special: findKeyBefore},
	// A whole PEM file in base64, as in a kubeconfig: plain, RSA, EC and OpenSSH headers.
	strong(
		privateKey,
		"LS0tLS1CRUdJTiBQUklWQVRF|LS0tLS1CRUdJTiBSU0EgUFJJ|LS0tLS1CRUdJTiBFQyBQUklW|LS0tLS1CRUdJTiBPUEVOU1NI",
		atLeast(padded, 80),
	),
}

func (s *Sanitizer) addFormats() {
	for i := range formats {
		for prefix := range strings.SplitSeq(formats[i].prefixes, "|") {
			s.index.add(prefix, trigger{format: &formats[i], prefix: prefix})
		}
	}
}

func (f *format) starts(text string, i int, prefix string) bool {
	if f.anyCase {
		return hasPrefixFold(text[i:], prefix)
	}
	return strings.HasPrefix(text[i:], prefix)
}

func hasPrefixFold(s, prefix string) bool {
	if len(s) < len(prefix) {
		return false
	}
	for i := range len(prefix) {
		if a, b := s[i], prefix[i]; a != b && (a^b != 0x20 || !letter.has(a)) {
			return false
		}
	}
	return true
}

// find appends the credential whose prefix is text[start:body], if there is
// one. No format need look before the position that it returns.
func (f *format) find(hits []hit, text string, start, body int) ([]hit, int) {
	if f.special != nil {
		return f.special(hits, f.kind, text, start, body)
	}
	if f.weak && !startsWord(text, start) {
		return hits, 0
	}
	end, ok := follow(f.shape, text, body)
	if !ok || f.weak && !looksRandom(text[body:end]) {
		return hits, skip(start, end)
	}
	return credential(hits, f.kind, start, end), end
}

func credential(hits []hit, kind string, start, end int) []hit {
	return append(hits, hit{start: start, end: end, kind: kind, flag: flagCredential})
}

// skip keeps the search linear: what a failed match read at length is not read again.
func skip(start, end int) int {
	if end-start > 256 {
		return end
	}
	return 0
}

// follow matches a shape at i, and returns how far it read.
func follow(shape []step, text string, i int) (end int, ok bool) {
	for _, s := range shape {
		if !strings.HasPrefix(text[i:], s.literal) {
			return i, false
		}
		start := i + len(s.literal)
		i = s.class.run(text, start, s.max)
		if i-start < s.min || s.min == s.max && alnum.at(text, i) {
			return i, false
		}
	}
	for text[i-1] == '.' { // a sentence's, not the token's
		i--
	}
	return i, true
}

// startsWord reports whether no letter or digit stands before i, leaving aside
// the ends of \n, %20 and colour escapes.
func startsWord(text string, i int) bool {
	return !alnum.at(text, i-1) ||
		i >= 2 && text[i-2] == '\\' ||
		i >= 3 && text[i-3] == '%' && hexDigit.has(text[i-2]) ||
		strings.LastIndexByte(text[max(0, i-24):i], esc) >= 0
}
