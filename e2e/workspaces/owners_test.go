package workspaces

import (
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestTokensThatDifferOnlyInExpiryBudgetOrLimitsShareAWorkspace(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := hostWithApp(t, on, appForReview)
		site := h.ServeHTTP()
		client := func(subject string, flags ...string) *testkit.Client {
			return site.Client(h.Mint(subject, append(flags, "--mount", "app:review")...))
		}
		first := client("ada")
		first.Shell("echo file >note; echo home >~/note; echo change >app/main.txt").Is("ok")
		first.Call("checkpoint", "name", "saved").Is("ok")
		for _, flags := range [][]string{{"--ttl", "8h"}, {"--max-calls", "9"}, {"--cpu-seconds", "60"}, {"--timeout", "100"}, {"--memory", "256MiB", "--disk", "64MiB"}} {
			c := client("ada", flags...)
			c.Shell("cat note ~/note app/main.txt").Prints("file\nhome\nchange")
			c.Call("sandbox_info").Holds(`["saved"]`)
		}
		for _, c := range []*testkit.Client{client("bob"), client("ada", "--host", "mock.test"), client("ada", "--tool", "run_command"), client("ada", "--when", "usage.calls < 9")} {
			c.Shell("cat note ~/note app/main.txt 2>/dev/null; true").Prints("original")
		}
	})
}

func TestAGreaterTokenCopiesFromALesserOneAndNeverTheReverse(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := hostWithApp(t, on, appForReview+"network: {allow: [mock.test]}")
		site := h.ServeHTTP()
		greater := site.Client(h.Mint("ada", "--mount", "app:review", "--host", "mock.test"))
		lesser := site.Client(h.Mint("ada", "--mount", "app:review"))
		stranger := site.Client(h.Mint("bob", "--mount", "app:review", "--host", "mock.test"))
		lesser.Shell("touch by-lesser app/by-lesser ~/planted").Is("ok")
		greater.Shell("ls . app | grep by-; touch by-greater app/by-greater").Prints("")
		greaterID, lesserID := ownWorkspaceID(greater), ownWorkspaceID(lesser)

		wantChangesListed(greater, lesserID, "1 unapplied change(s) in app")
		greater.Call("restore", "workspace", lesserID).Is("ok")
		const look = "echo by-* app/by-*; ls ~ | grep planted; true"
		greater.Shell(look).Prints("by-greater by-lesser app/by-greater app/by-lesser")
		greater.Call("review_changes").Holds("created by-lesser", "created by-greater")

		for c, hidden := range map[*testkit.Client]string{lesser: greaterID, stranger: lesserID} {
			c.Call("sandbox_info").Is("ok").Lacks(hidden)
			c.Call("restore", "workspace", hidden).Is("failed").Holds("no other workspace of that id")
		}
		lesser.Shell(look).Prints("by-lesser app/by-lesser\nplanted")
	})
}

// secondIssuer starts an identity provider, and gives its part of the config and its token for a subject.
func secondIssuer(t *testing.T, subject string) (config, token string) {
	public, private, err := ed25519.GenerateKey(nil)
	testkit.Check(t, err)
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(
			w,
			`{"keys":[{"kty":"OKP","crv":"Ed25519","alg":"EdDSA","use":"sig","kid":"only","x":%q}]}`,
			base64.RawURLEncoding.EncodeToString(public),
		)
	}))
	t.Cleanup(provider.Close)
	unsigned := jwt.NewWithClaims(jwt.SigningMethodEdDSA, jwt.MapClaims{
		"iss": provider.URL,
		"aud": "glovebox-prod",
		"sub": subject,
		"iat": time.Now().Unix(),
		"exp": time.Now().Add(time.Hour).Unix(),
	})
	unsigned.Header["kid"] = "only"
	token, err = unsigned.SignedString(private)
	testkit.Check(t, err)
	return fmt.Sprintf(
		`oidc: {issuer: "%s", jwks: "%[1]s/keys", audience: glovebox-prod, grant: '{"tools": ["*"]}'}`,
		provider.URL,
	), token
}

func TestTwoIssuersWithOneSubjectNameShareNeitherQuotaNorSuspension(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		oidc, token := secondIssuer(t, "ann")
		h.Configure(oidc + "\nstorage: {quota: 8MiB}\nguardian: {suspend_after: 1, tripwires: [/tmp/decoy]}")
		site := h.ServeHTTP()
		minted, provided := site.Client(h.Mint("ann")), site.Client(token)
		const write = "ls; head -c 6M /dev/zero >data"
		minted.Shell(write).Prints("")
		provided.Shell(write).Prints("")
		minted.Shell(write, "sandbox", "second").Is("limit").Holds("quota")
		provided.Shell("head -c 1M /dev/zero >more").Is("ok")

		minted.Shell("cat /tmp/decoy; sleep 30").Is("killed")
		testkit.Eventually(t, longestWait, "the one that opened the decoy is suspended", func() bool {
			result, err := minted.Try(t.Context(), "stop_job", "job", "none")
			return err != nil || result.Field("status") == "denied"
		})
		provided.Shell("ls").Prints("data\nmore")
	})
}

func TestARuleSeesTheRealBackEndInTheFirstCall(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		// With no daemon, auto comes to native.
		h.Env = append(h.Env, "DOCKER_HOST=unix://"+h.Path("no-daemon.sock"))
		h.Configure("sandbox: {backend: auto}\npolicy: ~/policy.yaml")
		for policy, status := range map[string]string{
			`{default: allow, rules: [{when: 'sandbox.backend == "native"', effect: deny}]}`: "denied",
			`{default: allow, rules: [{when: 'sandbox.backend != "native"', effect: deny}]}`: "ok",
		} {
			h.Write("policy.yaml", policy)
			c := h.Serve()
			c.Shell("true").Is(status)
			stopServer(c)
		}
	})
}

func TestAWorkspaceCanBeEnteredByItsID(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		first, second := h.Serve(), h.Serve()
		first.Shell("echo first >~/whose").Is("ok")
		second.Shell("echo second >~/whose").Is("ok")
		firstID, secondID := ownWorkspaceID(first), ownWorkspaceID(second)
		second.Shell("true", "sandbox", firstID).Is("denied").Holds("another server is using")
		stopServer(first)
		second.Shell("true").Is("ok")
		stopServer(second)

		c := h.Serve()
		c.Shell("cat ~/whose", "sandbox", secondID).Prints("second").Holds(firstID, "give its workspace id as sandbox")
		c.Shell("cat ~/whose", "sandbox", firstID).Prints("first")
		c.Python("shared = 1", "sandbox", secondID).Is("ok")
		c.Python("shared").Prints("1") // the name leads to the latest, which is open already

		lesser := h.ServeWith(h.Mint("ana", "--tool", "run_command", "--tool", "sandbox_info"), nil)
		lesser.Shell("echo planted >note").Is("ok")
		lesserID := ownWorkspaceID(lesser)
		lesser.Shell("test ! -e ~/whose", "sandbox", firstID).Is("ok")
		stopServer(lesser)
		h.ServeWith(h.Mint("ana"), nil).Shell("true", "sandbox", lesserID).Is("denied").Holds("restore")
	})
}
