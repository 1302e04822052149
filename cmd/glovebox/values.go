package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/units"
)

// parsedFlag is a flag that a function reads, so that a bad value is a usage error like any other.
type parsedFlag struct {
	kind, text string
	parse      func(string) error
}

func (f *parsedFlag) Type() string   { return f.kind }
func (f *parsedFlag) String() string { return f.text }
func (f *parsedFlag) Set(text string) error {
	f.text = text
	return f.parse(text)
}

// positive refuses zero, which a grant would read as no bound at all.
func positive[N ~int64 | float64](into *N, kind string, parse func(string) (N, error)) *parsedFlag {
	return &parsedFlag{kind: kind, parse: func(text string) (err error) {
		if *into, err = parse(text); err == nil && *into <= 0 {
			err = errors.New("give more than 0")
		}
		return err
	}}
}

func countValue(into *int64) *parsedFlag {
	return positive(into, "N", func(text string) (int64, error) {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return 0, errors.New("give a whole number")
		}
		return n, nil
	})
}

func sizeValue(into *int64) *parsedFlag {
	return positive(into, "SIZE", func(text string) (int64, error) {
		size, err := units.ParseSize(text)
		return int64(size), err
	})
}

func secondsValue(into *int64) *parsedFlag {
	return positive(into, "DURATION", func(text string) (int64, error) {
		d, err := units.ParseDuration(text)
		return int64((d.D() + time.Second - 1) / time.Second), err
	})
}

// timeValue reads a time, in the local zone unless it names one, or how long ago.
func timeValue(into *time.Time) *parsedFlag {
	return &parsedFlag{kind: "TIME", parse: func(text string) (err error) {
		for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", "2006-01-02T15:04", time.DateOnly} {
			if *into, err = time.ParseInLocation(layout, strings.TrimSpace(text), time.Local); err == nil {
				return nil
			}
		}
		ago, err := units.ParseDuration(text)
		if err != nil {
			return errors.New("give a date such as 2026-03-01, a time such as 2026-03-01T09:15:00Z, or how long ago, such as 2h")
		}
		*into = time.Now().Add(-ago.D())
		return nil
	}}
}

// periodFlags adds --since and --until.
func periodFlags(cmd *cobra.Command, f *audit.Filter) {
	cmd.Flags().Var(timeValue(&f.Since), "since", "start here: a date, a time, or how long ago, such as 2h")
	cmd.Flags().Var(timeValue(&f.Until), "until", "stop before this")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if !f.Until.IsZero() && f.Until.Before(f.Since) {
			return wrongUse("--until is before --since")
		}
		return nil
	}
}

func wrongUse(format string, values ...any) error { return usageError{fmt.Errorf(format, values...)} }
