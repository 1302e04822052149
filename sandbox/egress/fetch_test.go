package egress

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
)

// redirecting answers /CODE/LINK with a redirect, and all else with what it got.
func redirecting(w http.ResponseWriter, q *http.Request) {
	first, link, _ := strings.Cut(q.URL.Path[1:], "/")
	if code, err := strconv.Atoi(first); err == nil {
		w.Header().Set("Location", link)
		w.WriteHeader(code)
		return
	}
	body, _ := io.ReadAll(q.Body)
	fmt.Fprintf(w, "%s %s%s key=%s body=%s", q.Method, q.Host, q.RequestURI, q.Header.Get("X-Key"), body)
}

func TestFetch(t *testing.T) {
	r := newRig(t, Options{Secrets: []Secret{token}}, "a.test", "api.test")
	r.web(redirecting)
	key := map[string]string{"x-key": placeholder}
	for link, want := range map[string]string{
		"HTTPS://API.test/a/../b?c d#e":                            "POST api.test/b?c%20d key=" + stars + " body=data",
		"https://api.test/307//b":                                  "POST api.test/b key=" + stars + " body=data",
		"https://api.test/303//b":                                  "GET api.test/b key=" + stars + " body=",
		"https://api.test/302/https://a.test":                      "GET a.test/ key= body=",
		"https://api.test/302/http://api.test":                     "GET api.test/ key= body=",
		"https://api.test/307/https://a.test/307/https://api.test": "POST api.test/ key= body=data",
		"https://a.test/307/https://api.test":                      "POST api.test/ key= body=data",
		"http://a.test" + strings.Repeat("/307/", 5) + "/b":        "POST a.test/b key=" + placeholder + " body=data",
	} {
		response := must(r.Fetch(t.Context(), "post", link, key, []byte("data"), 1000))
		is(t, string(response.Body), want)
		is(t, response.Cut, false)
	}

	const start = "GET api.test/ key="
	response := must(r.Fetch(t.Context(), "", "https://me:pw@api.test/", key, nil, int64(len(start)+4)))
	is(
		t,
		fmt.Sprintln(response.Status, response.URL, string(response.Body), response.Cut),
		"200 https://api.test/ "+start+"**** true\n",
	)

	for link, cause := range map[string]string{
		"https://a.test/302/https://b.test:8443": "b.test:8443: " + errUnlisted.Error(),
		"https://a.test/302/file:///etc/passwd":  "must start with http",
		"a.test":                                 "must start with http",
		"https://0x7f.1":                         "malformed host",
		"https://a.test/%zz":                     "malformed",
	} {
		_, err := r.Fetch(t.Context(), "", link, nil, nil, 1000)
		has(t, fmt.Sprint(err), cause)
		is(t, errors.Is(err, ErrRefused), true)
		is(t, errors.Is(err, errUnlisted), strings.Contains(link, "b.test"))
	}
	for cause, headers := range map[string]map[string]string{"Host header": {"host": "b.test"}, "can't carry": {"X": "a\r\nb"}} {
		_, err := r.Fetch(t.Context(), "", "https://a.test", headers, nil, 1000)
		has(t, fmt.Sprint(err), cause)
	}
	_, err := r.Fetch(t.Context(), "", "http://a.test"+strings.Repeat("/307/", 6)+"/b", nil, nil, 1000)
	has(t, fmt.Sprint(err), "after 5 redirects")
	is(t, r.Open(), 0)
}
