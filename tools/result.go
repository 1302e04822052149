package tools

import (
	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// Status is how a call ended. The zero value is not one.
type Status string

// The statuses. All but OK and Running are errors.
const (
	OK          Status = "ok"
	Running     Status = "running"
	Failed      Status = "failed"
	Timeout     Status = "timeout"
	Limit       Status = "limit"
	Killed      Status = "killed"
	Denied      Status = "denied"
	Invalid     Status = "invalid"
	Unavailable Status = "unavailable"
)

// Result is a tool's answer, not yet sanitized.
type Result struct {
	Status  Status
	Message string
	// Fields are the rest of the structured result, in the order of the text. A value is a Text, or anything
	// that JSON can hold.
	Fields  []Field
	Notices []string
	Images  [][]byte
	// Reported is the guest's account, for the record. Cause adds to the status there.
	Reported *audit.Reported
	Job      string
	// HasEffects is set for the result of a run, which lists the files, programs and hosts that it touched.
	HasEffects bool
	Cause      string
	// Tools are those of another server, from its listing.
	Tools []*Tool
}

// Field is one named value of a result.
type Field struct {
	Name  string
	Value any
	// Quiet leaves the value out of the text, where the message or another field says as much.
	Quiet bool
	// Text stands for the value in the text, if it is set.
	Text string
}

// Text is long text in pieces. Each excerpt is cleaned within its own context, and the pieces are then joined.
type Text struct {
	Pieces   []Piece
	Terminal bool   // it is a program's output
	Heading  string // goes on a line before it in the text, if it is not empty
}

// Piece is a label followed by an excerpt.
type Piece struct {
	Label   string
	Excerpt wire.Excerpt
}

func plain(text string) Text { return Text{Pieces: []Piece{{Label: text}}} }

func ok(message string, fields ...Field) *Result {
	return &Result{Status: OK, Message: message, Fields: fields}
}

func quiet(name string, value any) Field { return Field{Name: name, Value: value, Quiet: true} }

// Error is a refusal or failure with a status of its own.
type Error struct {
	Status  Status
	Message string
}

func (e *Error) Error() string { return e.Message }
