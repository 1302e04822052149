package testkit

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/keyring"
)

// QuickMint is a token with every tool, made without starting a program.
func (h *Host) QuickMint(subject string, ttl time.Duration) string {
	h.T.Helper()
	ring, err := keyring.Open(h.Home, "token")
	Check(h.T, err)
	key, err := ring.Signer()
	Check(h.T, err)
	token, err := capabilities.Mint(
		key,
		capabilities.Claims{
			Issuer:   "glovebox",
			Audience: "glovebox",
			Subject:  subject,
			TTL:      ttl,
			Grant:    capabilities.Grant{Tools: []string{"*"}},
		},
	)
	Check(h.T, err)
	return token
}

// Line is a light client with one connection to a site. It reports errors, so that any goroutine can use it.
type Line struct {
	net.Conn
	in    *bufio.Reader
	token string
}

// Dial opens a Line.
func (s *Site) Dial(token string) (*Line, error) {
	conn, err := net.Dial("tcp", strings.TrimPrefix(s.URL, "http://"))
	if err != nil {
		return nil, err
	}
	return &Line{conn, bufio.NewReader(conn), token}, conn.SetDeadline(time.Now().Add(10 * time.Minute))
}

// Head starts a POST to /mcp. Each of the headers ends with CRLF.
func (l *Line) Head(headers string) string {
	return "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nAccept: application/json, text/event-stream\r\n" +
		"Authorization: Bearer " + l.token + "\r\n" + headers + "\r\n"
}

// Answer reads a response.
func (l *Line) Answer() (*http.Response, []byte, error) {
	response, err := http.ReadResponse(l.in, nil)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return response, body, err
}

// Post sends one message and reads its response.
func (l *Line) Post(headers, message string) (*http.Response, []byte, error) {
	if _, err := io.WriteString(l, l.Head(fmt.Sprintf("%sContent-Length: %d\r\n", headers, len(message)))+message); err != nil {
		return nil, nil, err
	}
	return l.Answer()
}

// Stateless are the headers and Modern the _meta of a call to run_code in revision 2026-07-28.
const (
	Stateless = "Mcp-Protocol-Version: 2026-07-28\r\nMcp-Method: tools/call\r\nMcp-Name: run_code\r\n"
	Modern    = `"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{},` +
		`"io.modelcontextprotocol/clientInfo":{"name":"light","version":"1"}}`
)

// Python calls run_code, and gives the text of the result.
func (l *Line) Python(headers, code string) (string, error) {
	meta := ""
	if headers == Stateless {
		meta = "," + Modern
	}
	response, body, err := l.Post(
		headers,
		fmt.Sprintf(
			`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"run_code","arguments":{"code":%q}%s}}`,
			code,
			meta,
		),
	)
	if err != nil {
		return "", err
	}
	var message struct{ Result LightResult }
	if json.Unmarshal(body, &message) != nil || len(message.Result.Content) == 0 {
		return "", fmt.Errorf("%s: %.300s", response.Status, body)
	}
	return message.Result.Content[0].Text, nil
}

// Hostile is a request that must be refused with Status.
type Hostile struct {
	Name   string
	Status int
	send   func(*Line)
}

func hundredMegabytes(l *Line, piece string) {
	for range 100 << 4 {
		if _, err := io.WriteString(l, piece); err != nil {
			return
		}
	}
}

func whole(message string) func(*Line) {
	return func(l *Line) { io.WriteString(l, l.Head(fmt.Sprintf("Content-Length: %d\r\n", len(message)))+message) }
}

// HostileRequests are too large, too deep, too wide or too slow.
func HostileRequests() []Hostile {
	spaces := strings.Repeat(" ", 64<<10)
	const start = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"run_code","arguments":{"code":`
	return []Hostile{
		{"100MB", http.StatusRequestEntityTooLarge, func(l *Line) {
			io.WriteString(l, l.Head("Content-Length: 104857600\r\n"))
			hundredMegabytes(l, spaces)
		}},
		{"100MB-chunked", http.StatusRequestEntityTooLarge, func(l *Line) {
			io.WriteString(l, l.Head("Transfer-Encoding: chunked\r\n"))
			hundredMegabytes(l, "10000\r\n"+spaces+"\r\n")
		}},
		{"deep", http.StatusBadRequest, whole(start + strings.Repeat("[", 1<<20) + strings.Repeat("]", 1<<20) + "}}}")},
		{"wide", http.StatusBadRequest, whole(start + "[" + strings.Repeat("0,", 2<<20) + "0]}}}")},
		{"stalled", http.StatusRequestTimeout, func(l *Line) { io.WriteString(l, l.Head("Content-Length: 100\r\n")+"{") }},
	}
}

// Refuses sends a hostile request, and checks the status that answers it.
func (s *Site) Refuses(token string, request Hostile) {
	s.T.Helper()
	line, err := s.Dial(token)
	Check(s.T, err)
	defer line.Close()
	go request.send(line)
	response, body, err := line.Answer()
	if err != nil || response.StatusCode != request.Status {
		s.T.Fatalf("%s: want %d, got %v %.300s", request.Name, request.Status, err, body)
	}
}
