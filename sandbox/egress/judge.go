package egress

import (
	"context"
	"errors"
	"io"
	"sync"
)

// Target is where a connection or a request is going.
type Target struct {
	Host string
	Port int
	// Method and Path are set when Visible. Path is decoded, and has no query,
	// dot segments or doubled slashes.
	Method, Path string
	Visible      bool
}

// Transfer is what became of an admitted Target.
type Transfer struct {
	Target
	// Address is what was dialled: the upstream proxy, if there is one.
	Address        string
	Sent, Received int64
	// Secrets names those that were filled in.
	Secrets []string
	// Refused says why the proxy itself refused, if it did.
	Refused string
}

// Judge decides for one sandbox. It is called from many goroutines.
type Judge interface {
	// Admit is asked before anything is resolved, for each tunnel and each
	// visible request. A host whose TLS is terminated is admitted by request
	// only. The error's text is shown to the client.
	Admit(ctx context.Context, t Target) (Permit, error)
	// Refuse reports what the proxy turned away without asking Admit.
	Refuse(t Target, why string)
}

// Permit accounts for one admitted Target. Its calls never overlap.
type Permit interface {
	// Spend is called about each 256 KiB and at the end. An error cuts the connection.
	Spend(bytes int64) error
	// Done is called exactly once, last.
	Done(t Transfer)
}

// ErrRefused is wrapped by the error of a Fetch that the Judge or the proxy refused.
var ErrRefused = errors.New("refused")

// refusal is a decision not to connect, where other errors are failures to.
type refusal struct{ cause error }

func refused(why string) error { return refusal{errors.New(why)} }

func (r refusal) Error() string   { return r.cause.Error() }
func (r refusal) Unwrap() []error { return []error{ErrRefused, r.cause} }

const spendEvery = 256 << 10

// meter keeps a Permit's contract while both directions of a transfer run.
type meter struct {
	permit Permit

	mu       sync.Mutex
	transfer Transfer
	unspent  int64
	stopped  error
}

func (m *meter) connected(address string, secrets []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.transfer.Address, m.transfer.Secrets = address, secrets
}

func (m *meter) sent(n int) error     { return m.count(&m.transfer.Sent, n) }
func (m *meter) received(n int) error { return m.count(&m.transfer.Received, n) }

func (m *meter) count(total *int64, n int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopped != nil {
		return m.stopped
	}
	*total += int64(n)
	if m.unspent += int64(n); m.unspent >= spendEvery {
		m.spend()
	}
	return m.stopped
}

func (m *meter) spend() {
	if err := m.permit.Spend(m.unspent); err != nil {
		m.stopped = refusal{err}
	}
	m.unspent = 0
}

// finish ends the permit, and returns why the transfer failed, if it did.
func (m *meter) finish(err error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.unspent > 0 {
		m.spend()
	}
	if m.stopped != nil {
		err = m.stopped
	}
	if errors.Is(err, ErrRefused) {
		m.transfer.Refused = err.Error()
	}
	m.stopped = io.ErrClosedPipe // for an upload that is still being read
	m.permit.Done(m.transfer)
	return err
}

// counted withholds what it has read once count fails.
type counted struct {
	io.Reader
	count func(int) error
}

func (c counted) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	if stop := c.count(n); stop != nil {
		return 0, stop
	}
	return n, err
}
