package console

import (
	"crypto/subtle"
	"embed"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"strings"
)

const (
	keyHeader = "Glovebox-Console-Key"

	// Without a Trusted Types policy, innerHTML and its kin throw.
	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)

//go:embed page
var page embed.FS

// Not the mime package: on Windows it asks the registry, which may call a script plain text.
var contentTypes = map[string]string{".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

// sameOrigin refuses what another site makes a browser send. The Host check defeats DNS rebinding;
// it leaves the port free, for tunnels.
func sameOrigin(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentPolicy)
		h.Set("Cross-Origin-Opener-Policy", "same-origin")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("Cache-Control", "no-store")
		origin, site := r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site")
		switch {
		case !isLoopback((&url.URL{Host: r.Host}).Hostname()):
			http.Error(
				w,
				"The console answers only under a loopback name. Open the address that it printed.",
				http.StatusForbidden,
			)
		case origin != "" && origin != "http://"+r.Host, site != "" && site != "same-origin" && site != "none":
			http.Error(
				w,
				"The console refuses requests from other sites. Paste its address into the address bar.",
				http.StatusForbidden,
			)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func (c *Console) keyed(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get(keyHeader)), []byte(c.key)) != 1 {
			http.Error(
				w,
				"The console's key is missing or from an earlier run. Open the whole address that it printed.",
				http.StatusUnauthorized,
			)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// servePage needs no key: the files are the same for everyone.
func servePage(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("file")
	if name == "" {
		name = "index.html"
	}
	data, err := page.ReadFile("page/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", contentTypes[path.Ext(name)]+"; charset=utf-8")
	w.Write(data)
}
