package server

import (
	"bytes"
	"errors"
	"io"
	"mime"
	"net/http"
	"os"
	"sync"
	"time"
)

// loads bounds what each tenant has the server hold at once, in bytes. A request or stream counts as at least
// minLoad, which bounds their number too.
type loads struct {
	mu    sync.Mutex
	held  map[string]int64
	total int64
}

const (
	minLoad       = 64 << 10
	maxTenantLoad = 32 << 20
	maxTotalLoad  = 512 << 20
)

// take answers 429 when there is no room.
func (l *loads) take(w http.ResponseWriter, tenant string, size int64) (release func(), ok bool) {
	size = max(size, minLoad)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held[tenant]+size > maxTenantLoad || l.total+size > maxTotalLoad && (l.held[tenant] > 0 || size > minLoad) {
		w.Header().Set("Retry-After", "1")
		refuse(w, http.StatusTooManyRequests, "busy", "too many requests are under way; try again in a second")
		return nil, false
	}
	if l.held == nil {
		l.held = map[string]int64{}
	}
	l.held[tenant] += size
	l.total += size
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.held[tenant] -= size
		l.total -= size
		if l.held[tenant] == 0 {
			delete(l.held, tenant)
		}
	}, true
}

// minRateReader gives up on a body that stalls, or comes slower than 16 KiB a second.
type minRateReader struct {
	body    io.Reader
	control *http.ResponseController
	waited  time.Duration // for the client only: time that the sandbox takes is not held against it
	read    int64
}

func steady(w http.ResponseWriter, r *http.Request, limit int64) io.Reader {
	return &minRateReader{body: http.MaxBytesReader(w, r.Body, limit), control: http.NewResponseController(w)}
}

func (s *minRateReader) Read(p []byte) (int, error) {
	const slowest = 16 << 10
	began, allowed := time.Now(), stallTimeout+time.Duration(s.read/slowest)*time.Second-s.waited
	_ = s.control.SetReadDeadline(began.Add(min(stallTimeout, allowed)))
	n, err := s.body.Read(p)
	s.waited += time.Since(began)
	s.read += int64(n)
	if errors.Is(err, io.EOF) {
		// The server goes on reading, to notice a client that leaves.
		_ = s.control.SetReadDeadline(time.Time{})
	}
	return n, err
}

// readMessage reads a JSON body within the limits, or else refuses it.
func (t *site) readMessage(w http.ResponseWriter, r *http.Request, who caller) (message []byte, release func(), ok bool) {
	limit := t.config.MaxBody
	advice := func() string {
		return "a message can be at most " + limit.String() + "; send files with PUT /files/PATH"
	}
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		refuse(w, http.StatusUnsupportedMediaType, "invalid_request", "send Content-Type: application/json")
		return nil, nil, false
	}
	size := r.ContentLength
	if size > int64(limit) {
		refuseBody(w, &http.MaxBytesError{}, advice())
		return nil, nil, false
	} else if size < 0 {
		size = int64(limit)
	}
	release, ok = t.loads.take(w, who.tenant, size)
	if !ok {
		return nil, nil, false
	}
	var body bytes.Buffer
	body.Grow(int(min(max(r.ContentLength, 0), minLoad)) + bytes.MinRead)
	_, err := body.ReadFrom(steady(w, r, int64(limit)))
	if err == nil && r.ContentLength < 0 {
		release()
		release, ok = t.loads.take(w, who.tenant, int64(body.Len()))
	}
	if err == nil {
		return body.Bytes(), release, ok
	}
	release()
	refuseBody(w, err, advice())
	return nil, nil, false
}

// refuseBody answers a body that could not be read. advice is for one that is too large.
func refuseBody(w http.ResponseWriter, err error, advice string) {
	w.Header().Set("Connection", "close")
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		refuse(w, http.StatusRequestEntityTooLarge, "too_large", advice)
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		refuse(w, http.StatusRequestTimeout, "timeout", "the body stalled")
	} else {
		refuse(w, http.StatusBadRequest, "invalid_request", "the body was cut short")
	}
}
