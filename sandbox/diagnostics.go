package sandbox

import (
	"strings"
	"sync"
)

// LastWords keeps the start of what a guest or its runtime writes to stderr, for the error that follows.
type LastWords struct {
	mu   sync.Mutex
	text []byte
}

func (l *LastWords) Write(p []byte) (int, error) {
	const most = 600
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text = append(l.text, p[:min(len(p), most-len(l.text))]...)
	return len(p), nil
}

// After appends the words, if there are any, to a reason.
func (l *LastWords) After(reason string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if words := strings.TrimSpace(string(l.text)); words != "" {
		return reason + ": " + words
	}
	return reason
}
