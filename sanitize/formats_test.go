package sanitize

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// A generator makes credentials at run time, so that none stands in the source.
type generator struct{ *rand.Rand }

func newGenerator() generator { return generator{rand.New(rand.NewPCG(7, 11))} }

var field = regexp.MustCompile(`\{(\w):(\d+)\}`)

// expand replaces each {ALPHABET:COUNT} with random characters.
func (g generator) expand(template string) string {
	const digits, capitals, small = "0123456789", "ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz"
	alphabets := map[string]string{
		"d": digits, "h": digits + "abcdef", "C": digits + capitals, "a": digits + capitals + small,
		"u": digits + capitals + small + "-_", "b": digits + capitals + small + "+/",
	}
	return field.ReplaceAllStringFunc(template, func(f string) string {
		m := field.FindStringSubmatch(f)
		n, _ := strconv.Atoi(m[2])
		out := make([]byte, n)
		for i := range out {
			out[i] = alphabets[m[1]][g.IntN(len(alphabets[m[1]]))]
		}
		return string(out)
	})
}

// Each row is a kind and a template. If that has « and », only what is between them is secret.
var credentials = [][2]string{
	{"age-key", "AGE-SECRET-KEY-1{C:58}"},
	{"anthropic-key", "sk-ant-api03-{u:93}AA"},
	{"atlassian-token", "ATATT3{u:177}={C:8}"},
	{
		"aws-access-key",
		"AKIA{C:16}",
	},
	{"aws-access-key", "ASIA{C:15}7"},
	{"buildkite-token", "bkua_{h:40}"},
	{"databricks-token", "dapi{h:32}"},
	{
		"digitalocean-token",
		"dop_v1_{h:64}",
	},
	{"docker-token", "dckr_pat_{u:27}"},
	{"doppler-token", "dp.pt.{a:43}"},
	{"figma-token", "figd_{u:40}"},
	{
		"github-token",
		"ghp_{a:36}",
	},
	{"github-token", "ghs_{a:36}"},
	{"github-token", "github_pat_{a:22}_{a:59}"},
	{"gitlab-token", "glpat-{u:20}"},
	{"google-api-key", "AIza{u:35}"},
	{"google-client-secret", "GOCSPX-{u:28}"},
	{"google-oauth-token", "ya29.{u:120}"},
	{
		"grafana-token",
		"glsa_{a:32}_{h:8}",
	},
	{"grafana-token", "glc_eyJ{b:80}=="},
	{"groq-key", "gsk_{a:52}"},
	{"huggingface-token", "hf_{a:34}"},
	{"jwt", "eyJ{u:33}.eyJ{u:90}.{u:43}"},
	{"jwt", "Bearer «eyJ{u:33}.eyJ{u:90}.{u:86}~eyJ{u:33}.eyJ{u:50}.{u:86}~{u:43}»"},
	{
		"linear-key",
		"lin_api_{a:40}",
	},
	{"mailgun-key", "key-{h:32}"},
	{"netlify-token", "nfp_{a:36}"},
	{"new-relic-key", "NRAK-{C:27}"},
	{
		"notion-token",
		"ntn_{d:11}{a:35}",
	},
	{"npm-token", "npm_{a:36}"},
	{"onepassword-token", "ops_eyJ{b:250}"},
	{"openrouter-key", "sk-or-v1-{h:64}"},
	{
		"openai-key",
		"sk-proj-{u:156}",
	},
	{"openai-key", "sk-{a:48}"},
	{"perplexity-key", "pplx-{a:48}"},
	{"planetscale-token", "pscale_pw_{u:43}"},
	{
		"postman-key",
		"PMAK-{h:24}-{h:34}",
	},
	{"pulumi-token", "pul-{h:40}"},
	{"pypi-token", "pypi-AgE{u:150}"},
	{"replicate-token", "r8_{a:37}"},
	{
		"rubygems-key",
		"rubygems_{h:48}",
	},
	{"sendgrid-key", "SG.{u:22}.{u:43}"},
	{"sentry-token", "sntryu_{h:64}"},
	{"shopify-token", "shpat_{h:32}"},
	{"slack-token", "xoxb-{d:12}-{d:13}-{a:24}"},
	{"square-token", "sq0atp-{u:22}"},
	{"stripe-key", "sk_live_{a:24}"},
	{"stripe-webhook-secret", "whsec_{a:32}"},
	{"supabase-token", "sbp_{h:40}"},
	{"tailscale-key", "tskey-auth-{a:16}-{a:32}"},
	{"vault-token", "hvs.{u:90}"},
	{"xai-key", "xai-{a:80}"},
	{"aws-secret-key", "AWS_SECRET_ACCESS_KEY = «{b:40}»"},
	{"aws-secret-key", `"SecretAccessKey": "«{b:40}»"`},
	{"aws-session-token", "aws_session_token=«{b:300}=»"},
	{"azure-key", "AccountName=a;AccountKey=«{b:86}==»;x"},
	{"bearer-token", "authorization: bearer «{u:40}»"},
	{"discord-webhook", "https://example.com/api/webhooks/«{d:18}/{u:68}»"},
	{
		"slack-webhook",
		"hooks.slack.com/services/«T{C:9}/B{C:9}/{a:24}»",
	},
	{"url-password", "postgres://app:«{a:15}7»@db.test/app"},
	{
		"basic-auth",
		"Authorization: Basic «" + base64.StdEncoding.EncodeToString([]byte("app:"+newGenerator().expand("{a:19}7"))) + "»",
	},
	{
		privateKey,
		"client-key-data: «" + base64.StdEncoding.EncodeToString([]byte(header("EC ")+newGenerator().expand("\n{b:160}"))) + "»",
	},
}

func (g generator) credential(template string) (before, secret, after string) {
	text := g.expand(template)
	if before, rest, found := strings.Cut(text, "«"); found {
		secret, after, _ = strings.Cut(rest, "»")
		return before, secret, after
	}
	return "", text, ""
}

func TestEveryFormatIsMaskedAndOnlyItsSpan(t *testing.T) {
	s, g := newSanitizer(t, Options{}), newGenerator()
	covered := map[string]bool{}
	for _, c := range credentials {
		covered[c[0]] = true
		for range 40 {
			before, secret, after := g.credential(c[1])
			for _, around := range []string{"%s", "a\nKEY=%s\r\nb", `{"k":"x\n%s"}`, "-%s, then", "?q=a%%20%s&b"} {
				var r Report
				got, want := s.Text(
					fmt.Sprintf(around, before+secret+after),
					&r,
				), fmt.Sprintf(
					around,
					before+"[masked:"+c[0]+"]"+after,
				)
				if got != want || r.Masked[c[0]] != 1 || r.Flags[0] != flagCredential {
					t.Fatalf("%s: got %q with %+v, want %q", c[1], got, r, want)
				}
			}
		}
	}
	for _, f := range formats {
		if !covered[f.kind] {
			t.Errorf("%s has no test", f.kind)
		}
	}
	t.Logf("%d kinds in %d forms", len(covered), len(credentials))
}

func TestSplitCredentialsAreMasked(t *testing.T) {
	s, g := newSanitizer(t, Options{}), newGenerator()
	for _, c := range credentials {
		before, secret, after := g.credential(c[1])
		for _, splitter := range []string{"\x1b[01;31m\x1b[K", "\x1b]0;t\a", "\u200b", "\u00ad\u200d", "\u202e", tags("x"), "\x01", "\xff"} {
			for i := 1; i < len(secret); i += 1 + i/8 {
				if got, want := s.Text(
					before+secret[:i]+splitter+secret[i:]+after,
					nil,
				), before+"[masked:"+c[0]+"]"+after; got != want {
					t.Fatalf("%s split by %q at %d: %q", c[1], splitter, i, got)
				}
			}
		}
	}
}

func TestNeighbouringControlsHideNothing(t *testing.T) {
	s, g := newSanitizer(t, Options{}), newGenerator()
	for template, want := range map[string]string{
		"\x1b[ghp_{a:36}":             "[masked:github-token]",
		"word\x1b[31msk-{a:48}\x1b[m": "word[masked:openai-key]",
		"A=ghp_{a:36}\x00PATH=/bin":   "A=[masked:github-token]␀PATH=/bin",
		"\x1b]0;ghp_{a:36}\atitle":    "title",
	} {
		if got := s.Text(g.expand(template), nil); got != want {
			t.Errorf("%q = %q, want %q", template, got, want)
		}
	}
}

func header(kind string) string { return "-----BEGIN " + kind + "PRIVATE KEY-----" }
func footer(kind string) string { return "-----END " + kind + "PRIVATE KEY-----" }

func TestPrivateKeys(t *testing.T) {
	s, g := newSanitizer(t, Options{}), newGenerator()
	const mask = "[masked:private-key]"
	h, f := header("RSA "), footer("RSA ")
	// In each layout, L is a full line of the key and S its short last one.
	for name, layout := range map[string]string{
		"file":      "x\n<\nL\nL\nL\nS\n>\ny\n",
		"CRLF":      "<\r\nL\r\nL\r\nS\r\n>\r\n",
		"indented":  "key: |\n  <\n  L\n  L\n  S\n  >\nnext: 1\n",
		"encrypted": "<\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0A1B2C3D4E5F60718293A4B5C6D7E8F9\n\nL\nL\nS\n>\n",
		"added":     "@@ -0,0 +1,5 @@\n+<\n+L\n+L\n+S\n+>\n",
		"removed":   "-<\n-L\n-L\n-S\n->\n",
		"numbered":  "  1\t<\n  2\tL\n  3\tL\n  4\tS\n  5\t>\n",
		"grep":      "k.pem:1:<\nk.pem:2:L\nk.pem:3:S\nk.pem:4:>\n",
		"quoted":    "k = \"<\\n\" +\n\t\"L\\n\" +\n\t\"S\\n\" +\n\t\">\"\n",
		"head":      "<\nL\nL\n$ echo done\ndone\n",
		"tail":      "$ tail k.pem\nL\nL\nS\n>\n",
		"made up":   "<\nS\n>\n",
	} {
		for _, short := range []string{"{a:20}", "{a:10}=="} {
			text := g.expand(
				strings.NewReplacer("<", h, ">", f, "\nL", "\n{b:64}", "L\\", "{b:64}\\", "L\n", "{b:64}\n", "S\n", short+"\n", "S\r", short+"\r", "S\\", short+"\\").
					Replace(layout),
			)
			want := strings.NewReplacer("<", h, ">", f, "\nL", "\n"+mask, "L\\", mask+"\\", "L\n", mask+"\n", "S\n", mask+"\n", "S\r", mask+"\r", "S\\", mask+"\\").
				Replace(layout)
			var r Report
			if got := s.Text(text, &r); got != want || r.Masked[privateKey] != 1 {
				t.Errorf("%s: %+v\n%s", name, r.Masked, got)
			}
		}
	}
	for template, want := range map[string]string{
		`{"private_key":"` + h + `\n{b:64}\n{b:64}\n{a:8}\n` + f + `\n"}`:        `{"private_key":"` + h + `\n` + mask + `\n` + f + `\n"}`,
		h + " {b:64} {b:64} {a:8} " + f:                                          h + " " + mask + " " + f,
		"Private-Lines: 2\n{b:64}\n{a:12}\nPrivate-MAC: 0a1b\n":                  "Private-Lines: 2\n" + mask + "\n" + mask + "\nPrivate-MAC: 0a1b\n",
		"-----BEGIN PGP PRIVATE" + " KEY BLOCK-----\n\n{b:64}\n{a:7}=\n={a:4}\n": "-----BEGIN PGP PRIVATE" + " KEY BLOCK-----\n\n" + mask + "\n" + mask + "\n",
	} {
		if got := s.Text(g.expand(template), nil); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestRealKeyIsMaskedAndItsPublicHalfIsNot(t *testing.T) {
	s := newSanitizer(t, Options{})
	key, err := ecdsa.GenerateKey(elliptic.P384(), cryptorand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	privateDER, _ := x509.MarshalPKCS8PrivateKey(key)
	publicDER, _ := x509.MarshalPKIXPublicKey(&key.PublicKey)
	private := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: privateDER}))
	public := string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: publicDER}))
	want := public + header(
		"",
	) + "\n" + strings.Repeat(
		"[masked:private-key]\n",
		strings.Count(private, "\n")-2,
	) + footer(
		"",
	) + "\n" + public
	if got := s.Text(public+private+public, nil); got != want {
		t.Errorf("got\n%s", got)
	}
	var r Report
	if got := s.Excerpt(private, 100, 120, false, &r); got != "[masked:private-key]" || r.Masked[privateKey] != 1 {
		t.Errorf("the middle of a key gives %q with %+v", got, r)
	}
}
