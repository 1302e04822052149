package egress

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/hostname"
)

// request is a visible request, from a sandbox or from Fetch.
type request struct {
	origin
	url    *url.URL // only its path and query count
	header http.Header
	body   io.Reader
	length int64 // -1 when unknown
	fill   bool  // secrets may be filled in
	decode bool  // the body is wanted decoded, from any host
}

// reply is a response whose headers are masked. It must be finished.
type reply struct {
	*http.Response
	meter   *meter
	mask    *masking // nil unless from a secret's host
	gzipped bool
}

// errUnreadable stands in for parse errors of a secret's host, which quote what it sent.
var errUnreadable = errors.New("the response is malformed or ended early")

// send is the one path of every visible request: admit, fill, send, mask.
func (o *outlet) send(ctx context.Context, r request) (*reply, error) {
	m, err := o.admit(ctx, r.Target)
	if err != nil {
		return nil, err
	}
	y := &reply{meter: m, mask: o.maskingFor(r.Host)}
	if err := o.roundTrip(ctx, r, y); err != nil {
		return nil, r.explain(y.finish(err))
	}
	return y, nil
}

func (s *Session) maskingFor(host string) *masking {
	var forms []string
	for _, secret := range s.secrets {
		if hostname.MatchesName(secret.Hosts, host) {
			forms = append(forms, secret.Value)
		}
	}
	if forms == nil {
		return nil
	}
	return &masking{forms: forms, encoded: s.proxy.opts.Mask}
}

func (o *outlet) roundTrip(ctx context.Context, r request, y *reply) error {
	out, decode := r.outgoing(y.meter), r.decode || y.mask != nil
	websocket := strings.EqualFold(r.header.Get("Upgrade"), "websocket") && !r.decode
	if websocket {
		if y.mask != nil {
			return refused("a WebSocket to a secret's host can't be masked: use plain requests")
		}
		out.Header.Set("Connection", "Upgrade")
		out.Header.Set("Upgrade", "websocket")
	}
	if decode {
		out.Header.Set("Accept-Encoding", "identity")
	}
	// Counted before filling, so that no record tells a secret's length.
	if err := y.meter.sent(len(out.Method) + len(out.URL.RequestURI()) + len(out.Host) + headerBytes(out.Header)); err != nil {
		return err
	}
	var filled []string
	if y.mask != nil {
		out.Header.Del("Range") // a secret could be fetched in pieces too small to recognise
		out.Header.Del("If-Range")
		filled = o.fillSecrets(r, out.Header, y.mask)
	}
	forwarded := r.scheme == "http" && o.proxy.forwardsUpstream(r.Target)
	if forwarded {
		out.URL.Opaque = "//" + out.Host + out.URL.EscapedPath()
		o.proxy.authorizeUpstream(out.Header)
	}
	trace := &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		y.meter.connected(got.Conn.(*remote).address, filled)
	}}
	var err error
	if y.Response, err = o.transport.RoundTrip(out.WithContext(httptrace.WithClientTrace(ctx, trace))); err != nil {
		if dial, ok := errors.AsType[dialError](err); ok {
			return dial.error
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return y.discreet(err)
	}
	switch {
	case y.StatusCode < 200 && (y.StatusCode != http.StatusSwitchingProtocols || !websocket):
		return errUnreadable
	case y.StatusCode == http.StatusProxyAuthRequired && forwarded:
		return upstreamError(y.StatusCode)
	}
	return y.prepare(decode)
}

// outgoing builds the request anew, so that only what was judged decides where it goes.
func (r request) outgoing(m *meter) *http.Request {
	host := strings.TrimSuffix(r.authority(), ":"+strconv.Itoa(defaultPorts[r.scheme]))
	out := &http.Request{
		Method: r.Method, Host: host, Header: r.header.Clone(), ContentLength: r.length,
		URL: &url.URL{Scheme: r.scheme, Host: host, Path: r.url.Path, RawPath: r.url.RawPath, RawQuery: r.url.RawQuery},
	}
	if r.length != 0 {
		out.Body = io.NopCloser(counted{r.body, m.sent})
	}
	dropHopHeaders(out.Header)
	out.Header.Del("Expect")
	if r.url.User != nil && out.Header.Get("Authorization") == "" {
		out.Header.Set("Authorization", basic(r.url.User))
	}
	if out.Header.Get("User-Agent") == "" {
		out.Header.Set("User-Agent", "") // not Go's
	}
	return out
}

// fillSecrets returns the names of those it filled in, and adds their forms to mask.
func (s *Session) fillSecrets(r request, h http.Header, mask *masking) (names []string) {
	if !r.fill || r.scheme != "https" {
		return nil
	}
	for _, secret := range s.secrets {
		if !hostname.Matches(secret.Hosts, r.Host, r.Port) {
			continue
		}
		forms := secret.fill(h)
		if len(forms) > 0 {
			names = append(names, secret.Name)
		}
		for _, form := range forms {
			if form != secret.Value {
				mask.forms = append(mask.forms, form)
			}
		}
	}
	return names
}

var hopHeaders = []string{
	"Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection",
	"Te", "Trailer", "Transfer-Encoding", "Upgrade",
}

func dropHopHeaders(h http.Header) {
	for _, list := range h.Values("Connection") {
		for name := range strings.SplitSeq(list, ",") {
			h.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range hopHeaders {
		delete(h, name)
	}
}

func headerBytes(h http.Header) (n int) {
	for name, values := range h {
		for _, value := range values {
			n += len(name) + len(value) + len(": \r\n")
		}
	}
	return n
}

func (y *reply) prepare(decode bool) error {
	if err := y.meter.received(headerBytes(y.Header)); err != nil {
		return err
	}
	if decode && y.Body != http.NoBody {
		switch strings.ToLower(strings.Join(y.Header.Values("Content-Encoding"), ",")) {
		case "", "identity":
		case "gzip", "x-gzip":
			y.gzipped, y.ContentLength = true, -1
			y.Header.Del("Content-Encoding")
			y.Header.Del("Content-Length")
		default:
			return refused("the response has a Content-Encoding other than gzip, so it can't be checked for secrets")
		}
	}
	dropHopHeaders(y.Header)
	if y.mask != nil {
		y.Header.Del("Accept-Ranges")
		y.mask.header(y.Header)
	}
	return nil
}

// copyTo streams the body, decoded and masked. Trailers are ready after it.
func (y *reply) copyTo(w io.Writer) error {
	var body io.Reader = y.Body
	if y.gzipped {
		unzipped, err := gzip.NewReader(body)
		if errors.Is(err, io.EOF) {
			return nil // an empty body
		}
		if err != nil {
			return fmt.Errorf("decoding the response: %w", err)
		}
		body = unzipped
	}
	// Decoded bytes are counted, so that a gzip bomb spends the budget.
	body = counted{body, y.meter.received}
	var err error
	if y.mask == nil {
		err = pump(w, body)
	} else {
		err = y.mask.copy(w, body)
		y.mask.header(y.Trailer)
	}
	if err != nil {
		return err
	}
	return y.meter.received(headerBytes(y.Trailer))
}

// discreet hides an error that may quote a secret's host.
func (y *reply) discreet(err error) error {
	if y.mask == nil || errors.Is(err, ErrRefused) {
		return err
	}
	return errUnreadable
}

func (y *reply) finish(err error) error {
	if y.Response != nil {
		y.Body.Close()
	}
	return y.meter.finish(err)
}
