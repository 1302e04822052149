package egress

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

const maxRedirects = 5

// Response is what Fetch got, decoded and masked.
type Response struct {
	Status int
	// URL is the last one requested, without credentials.
	URL    string
	Header http.Header
	Body   []byte
	// Cut says that the body went on past the limit.
	Cut bool
}

// portableHeaders may follow a redirect to another origin. Any other could be a credential.
var portableHeaders = []string{"Accept", "Accept-Language", "Content-Type", "Range", "User-Agent"}

// Fetch makes a request under the same rules as the sandbox's own, and keeps
// up to limit bytes of the body. It follows five redirects, and each is judged.
// A refusal wraps ErrRefused, and Admit's error if that was the cause.
func (s *Session) Fetch(
	ctx context.Context,
	method, rawURL string,
	headers map[string]string,
	body []byte,
	limit int64,
) (*Response, error) {
	u, err := url.Parse(rawURL)
	if err != nil {
		return nil, s.refuse(Target{}, errors.New("the URL is malformed: write it like https://example.com/path"))
	}
	header := http.Header{"User-Agent": {"glovebox"}}
	for name, value := range headers {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf("the header %q has a character that HTTP can't carry", printable(name, 64))
		}
		header.Set(name, value)
	}
	if headerBytes(header)+len(rawURL) > maxHeaderBytes {
		return nil, errors.New("the URL and headers are over 64 KiB: send the data as the body")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	release, full := s.take(cancel)
	defer release()
	out := s.newOutlet(nil)
	defer out.close()

	r := request{url: u, header: header, fill: true, decode: true}
	r.Method = cmp.Or(method, http.MethodGet)
	for hop := 0; ; hop++ {
		if err := cmp.Or(r.aim(), full); err != nil {
			return nil, s.refuse(r.Target, err)
		}
		r.body, r.length = bytes.NewReader(body), int64(len(body))
		y, err := out.send(ctx, r)
		if err != nil {
			return nil, err
		}
		next := y.redirect(r.url)
		if next == nil {
			return y.collect(ctx, r, limit)
		}
		if err := y.finish(nil); err != nil {
			return nil, r.explain(err)
		}
		if hop == maxRedirects {
			return nil, r.explain(fmt.Errorf("it still redirects after %d redirects", maxRedirects))
		}
		if y.StatusCode == http.StatusSeeOther && r.Method != http.MethodHead ||
			y.StatusCode < http.StatusSeeOther && r.Method == http.MethodPost {
			r.Method, body = http.MethodGet, nil
			r.header.Del("Content-Type")
		}
		r.follow(next)
	}
}

// aim sets the origin from the URL.
func (r *request) aim() (err error) {
	method := r.Method
	r.scheme, r.url = r.url.Scheme, r.url.ResolveReference(r.url) // resolves dot segments
	r.url.RawQuery = strings.ReplaceAll(r.url.RawQuery, " ", "%20")
	if r.Target, err = targetOf(r.url); err != nil {
		return err
	}
	if r.Target, err = r.withRequest(method, r.url); err != nil {
		return err
	}
	return r.checkHost(r.header.Get("Host"))
}

// follow moves on to a redirect's URL. After one step to another origin no
// secret is filled in, even if a later step leads back.
func (r *request) follow(next *url.URL) {
	r.url = next
	if t, err := targetOf(next); err == nil && next.Scheme == r.scheme && t.Host == r.Host && t.Port == r.Port {
		return
	}
	r.fill = false
	for name := range r.header {
		if !slices.Contains(portableHeaders, name) {
			delete(r.header, name)
		}
	}
}

// redirect returns where the reply leads, or nil. Location is already masked.
func (y *reply) redirect(from *url.URL) *url.URL {
	location := y.Header.Get("Location")
	if location == "" || !slices.Contains([]int{301, 302, 303, 307, 308}, y.StatusCode) {
		return nil
	}
	next, _ := from.Parse(location)
	return next
}

func (y *reply) collect(ctx context.Context, r request, limit int64) (*Response, error) {
	kept := &capped{room: max(limit, 0)}
	err := y.copyTo(kept)
	switch {
	case err == nil || kept.cut:
		err = nil
	case ctx.Err() != nil:
		err = ctx.Err()
	default:
		err = y.discreet(err)
	}
	if err := y.finish(err); err != nil {
		return nil, r.explain(err)
	}
	shown := *r.url
	shown.User = nil
	return &Response{Status: y.StatusCode, URL: shown.String(), Header: y.Header, Body: kept.data, Cut: kept.cut}, nil
}

// capped keeps what it has room for, and then stops the copy.
type capped struct {
	data []byte
	room int64
	cut  bool
}

func (c *capped) Write(p []byte) (int, error) {
	n := int(min(int64(len(p)), c.room))
	c.data, c.room = append(c.data, p[:n]...), c.room-int64(n)
	if n < len(p) {
		c.cut = true
		return n, errors.New("the body is over the limit")
	}
	return n, nil
}
