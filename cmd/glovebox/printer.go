package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/sanitize"
)

// printer writes what records, tokens and agents said. All of it is sanitized, and none can start a line of its own.
type printer struct {
	*bufio.Writer
	clean *sanitize.Sanitizer
	// json is set by --json.
	json bool
}

// jsonFlag adds --json, and gives the command's RunE its printer, which is flushed afterwards.
func jsonFlag(cmd *cobra.Command, run func(p *printer, args []string) error) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		clean, err := sanitize.New(sanitize.Options{})
		if err != nil {
			return err
		}
		p := &printer{bufio.NewWriter(cmd.OutOrStdout()), clean, *asJSON}
		err = run(p, args)
		if flushed := p.Flush(); err == nil {
			return flushed
		}
		return err
	}
	return cmd
}

// maskFor also masks a config's patterns, and its secrets if this shell can read them.
func (p *printer) maskFor(c *config.Config) (err error) {
	secrets, _ := c.SecretValues()
	p.clean, err = sanitize.New(sanitize.Options{Secrets: secrets, Patterns: c.Sanitizer.Patterns})
	return err
}

var lineBreaks = strings.NewReplacer("\n", `\n`, "\r", `\r`, "\t", " ", "\u2028", `\u2028`, "\u2029", `\u2029`)

func (p *printer) inline(text string) string { return lineBreaks.Replace(p.clean.Text(text, nil)) }

// short cuts text after it is cleaned, so that no half of a credential is left.
func (p *printer) short(text string) string {
	const width = 100
	if runes := []rune(p.inline(text)); len(runes) > width {
		return string(runes[:width-3]) + "..."
	}
	return p.inline(text)
}

func (p *printer) line(format string, values ...any) {
	fmt.Fprintln(p, strings.TrimRight(p.inline(fmt.Sprintf(format, values...)), " "))
}

// field prints a label and its values, or nothing if there are none.
func (p *printer) field(label string, values ...string) {
	if text := strings.Join(values, ", "); text != "" {
		p.line("  %-12s %s", label, text)
	}
}

// quote prints text of many lines behind a bar.
func (p *printer) quote(text string) {
	for line := range strings.Lines(p.clean.Text(text, nil)) {
		fmt.Fprintf(p, "    | %s\n", strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\r", `\r`))
	}
}

// data prints a value as JSON.
func (p *printer) data(value any) error {
	var text bytes.Buffer
	if err := printJSON(&text, value); err != nil {
		return err
	}
	return p.cleanJSON(text.Bytes())
}

// dataLine prints a value as one line of JSON.
func (p *printer) dataLine(value any) error {
	var text bytes.Buffer
	if err := encodeLine(&text, value); err != nil {
		return err
	}
	return p.cleanJSON(text.Bytes())
}

func encodeLine(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// cleanJSON sanitizes string by string, which keeps the whole well formed.
func (p *printer) cleanJSON(text []byte) error {
	_, err := p.Write(jsonString.ReplaceAllFunc(text, func(quoted []byte) []byte {
		var value string
		_ = json.Unmarshal(quoted, &value) // the encoder has just written it
		if cleaned := p.clean.Text(value, nil); cleaned != value {
			quoted, _ = json.Marshal(cleaned)
		}
		return quoted
	}))
	return err
}

func localTime(t time.Time) string { return t.Local().Format(time.DateTime) }

func counted[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// done prints a result: the value as JSON, or else one line.
func (p *printer) done(value any, format string, values ...any) error {
	if p.json {
		return p.data(value)
	}
	p.line(format, values...)
	return nil
}
