package keyring

import (
	"crypto/ed25519"
	"maps"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func currentID(r *Ring) string {
	return capabilities.KeyID(must(r.Signer()).Public().(ed25519.PublicKey))
}

func knows(r *Ring, kid string) bool {
	_, ok := r.Public(kid)
	return ok
}

func TestReadingCreatesNothing(t *testing.T) {
	home := t.TempDir()
	r := must(Open(home, "token"))
	if r.Exists() || knows(r, "x") || len(must(r.Keys())) != 0 || len(must(os.ReadDir(home))) != 0 {
		t.Fatal("an unused ring should be empty and leave no file")
	}
	if _, err := Open(home, "../other"); err == nil {
		t.Error("an unknown purpose was accepted")
	}
	if currentID(r) == currentID(must(Open(home, "audit"))) || !r.Exists() {
		t.Error("each purpose should get a key of its own")
	}
	if mode := must(os.Stat(r.path)).Mode().Perm(); mode != 0o600 && runtime.GOOS != "windows" {
		t.Errorf("the key file has mode %o", mode)
	}
}

func TestConcurrentRingsLoseNoKey(t *testing.T) {
	home := t.TempDir()
	var wg sync.WaitGroup
	var first [6]string
	for i := range first {
		wg.Go(func() { first[i] = currentID(must(Open(home, "audit"))) })
	}
	wg.Wait()
	for _, kid := range first {
		if kid != first[0] {
			t.Error("rings disagree on the first key")
		}
		wg.Go(func() { must(must(Open(home, "audit")).Rotate(-1)) })
	}
	wg.Wait()
	if keys := must(must(Open(home, "audit")).Keys()); len(keys) != len(first)+1 {
		t.Errorf("%d keys after %d rotations", len(keys), len(first))
	}
}

func TestRotationReachesAnotherRing(t *testing.T) {
	home := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		cli, server := must(Open(home, "token")), must(Open(home, "token"))
		first := currentID(server)
		second := must(cli.Rotate(time.Hour))
		if !knows(server, second) || !knows(server, first) || currentID(server) != second {
			t.Fatal("the new key should sign at once, and both verify")
		}
		time.Sleep(time.Hour)
		if knows(server, first) || len(must(server.Keys())) != 1 {
			t.Fatal("the old key outlived its overlap")
		}
		third := must(cli.Rotate(time.Hour))
		must(server.Keys())
		must(cli.Rotate(0))
		time.Sleep(maxAge)
		if knows(server, third) || knows(server, second) {
			t.Fatal("no overlap should end the last key and the overlap before it")
		}
	})
}

func TestUnreadableFileTrustsNothingAndIsKept(t *testing.T) {
	for text, want := range map[string]string{
		`{"version":1,"seed":"c2VjcmV0"}`: "damaged", `{"seed":c2VjcmV0`: "damaged", ``: "damaged", `{"version":2,"seed":{}}`: "newer",
	} {
		r := must(Open(t.TempDir(), "token"))
		kid := currentID(r)
		if err := os.WriteFile(r.path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, signErr := r.Signer()
		_, rotateErr := r.Rotate(0)
		for _, err := range []error{signErr, rotateErr} {
			if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "c2VjcmV0") {
				t.Errorf("%s: got %v, want %q", text, err, want)
			}
		}
		if knows(r, kid) || string(must(os.ReadFile(r.path))) != text {
			t.Errorf("%s: the old key is still trusted, or the file was replaced", text)
		}
	}
}

func TestJWKS(t *testing.T) {
	r := must(Open(t.TempDir(), "token"))
	currentID(r)
	must(r.Rotate(time.Hour))
	keys := must(r.Keys())
	text := string(JWKS(keys))
	if !maps.EqualFunc(must(ParseJWKS([]byte(text))), keys, func(a, b ed25519.PublicKey) bool { return a.Equal(b) }) {
		t.Error("the set did not survive a round trip")
	}
	for from, to := range map[string]string{`"keys"`: `"k"`, "OKP": "RSA", "Ed25519": "X25519", "EdDSA": "HS256", `"x": "`: `"x": "AAAA`, `"use"`: `"d"`} {
		if _, err := ParseJWKS([]byte(strings.Replace(text, from, to, 1))); err == nil {
			t.Errorf("accepted %s in place of %s", to, from)
		}
	}
}
