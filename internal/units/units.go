// Package units reads sizes and durations as people write them.
//
// Values are never negative and never overflow, and what String prints parses back to the same value.
package units

import (
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"
)

// Size is a number of bytes. Every suffix is binary: "1k", "1 KB" and "1KiB" are all 1024.
type Size int64

// Duration is a span of time. A bare number counts seconds.
type Duration time.Duration

const (
	day     = 24 * time.Hour
	maxText = 64
)

type unit struct {
	scale int64
	names []string // the first is printed
}

var sizeUnits = []unit{
	{1 << 40, []string{"TiB", "t", "tb", "ti"}},
	{1 << 30, []string{"GiB", "g", "gb", "gi"}},
	{1 << 20, []string{"MiB", "m", "mb", "mi"}},
	{1 << 10, []string{"KiB", "k", "kb", "ki"}},
	{1, []string{"B", "", "byte", "bytes"}},
}

var timeUnits = []unit{
	{int64(day), []string{"d", "day", "days"}},
	{int64(time.Hour), []string{"h", "hr", "hrs", "hour", "hours"}},
	{int64(time.Minute), []string{"m", "min", "mins", "minute", "minutes"}},
	{int64(time.Second), []string{"s", "", "sec", "secs", "second", "seconds"}},
	{int64(time.Millisecond), []string{"ms"}},
	{int64(time.Microsecond), []string{"us", "µs"}},
	{1, []string{"ns"}},
	{int64(7 * day), []string{"w", "week", "weeks"}}, // last, so never printed
}

// ParseSize reads "512m", "512 MB", "2GiB", "1.5g" or a bare number of bytes.
func ParseSize(text string) (Size, error) {
	n, _, rest := term(text, sizeUnits)
	if n == nil || rest != "" {
		return 0, fmt.Errorf("%.64q is not a size; write it like 512MiB or 2GiB", text)
	}
	if !n.IsInt64() {
		return 0, fmt.Errorf("the size %q is too large", text)
	}
	return Size(n.Int64()), nil
}

// ParseDuration reads "30" (seconds), "5m", "5 min", "1h30m" or "7d".
func ParseDuration(text string) (Duration, error) {
	total := new(big.Int)
	for rest, first := text, true; first || rest != ""; first = false {
		n, name, after := term(rest, timeUnits)
		// "1h30" could mean minutes or seconds, so a bare number must stand alone.
		if n == nil || name == "" && (!first || after != "") {
			return 0, fmt.Errorf("%.64q is not a duration; write it like 30s, 5m, 2h or 7d", text)
		}
		total.Add(total, n)
		rest = after
	}
	if !total.IsInt64() {
		return 0, fmt.Errorf("the duration %q is too long", text)
	}
	return Duration(total.Int64()), nil
}

// term reads one number and its unit, or returns nil. A fraction rounds up,
// because zero often means "no limit".
func term(text string, units []unit) (n *big.Int, name, rest string) {
	const digits = "0123456789."
	text = strings.TrimSpace(text)
	rest = strings.TrimLeft(text, digits)
	if len(text) > maxText {
		return nil, "", ""
	}
	number, ok := new(big.Rat).SetString(text[:len(text)-len(rest)])
	if !ok {
		return nil, "", ""
	}
	end := strings.IndexAny(rest, digits)
	if end < 0 {
		end = len(rest)
	}
	name, rest = strings.TrimSpace(rest[:end]), rest[end:]
	for _, u := range units {
		for _, known := range u.names {
			if strings.EqualFold(name, known) {
				number.Mul(number, new(big.Rat).SetInt64(u.scale))
				n = new(big.Int).Quo(number.Num(), number.Denom())
				if !number.IsInt() {
					n.Add(n, big.NewInt(1))
				}
				return n, name, rest
			}
		}
	}
	return nil, "", ""
}

// format prints n in the largest unit that divides it.
func format(n int64, units []unit) string {
	i := 0
	for n%units[i].scale != 0 {
		i++
	}
	return strconv.FormatInt(n/units[i].scale, 10) + units[i].names[0]
}

func (s Size) String() string {
	if s == 0 {
		return "0"
	}
	return format(int64(s), sizeUnits)
}

// MarshalText implements encoding.TextMarshaler.
func (s Size) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	v, err := ParseSize(string(text))
	if err == nil {
		*s = v
	}
	return err
}

// D returns d as the standard library's type.
func (d Duration) D() time.Duration { return time.Duration(d) }

func (d Duration) String() string {
	if d == 0 {
		return "0s"
	}
	return format(int64(d), timeUnits)
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	v, err := ParseDuration(string(text))
	if err == nil {
		*d = v
	}
	return err
}

// Period is a Duration for which seconds would be a costly guess, so a number other than 0 needs its unit.
type Period Duration

// D converts it.
func (p Period) D() time.Duration { return time.Duration(p) }

func (p Period) String() string { return Duration(p).String() }

// MarshalText implements encoding.TextMarshaler.
func (p Period) MarshalText() ([]byte, error) { return Duration(p).MarshalText() }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Period) UnmarshalText(text []byte) error {
	d, err := ParseDuration(string(text))
	if err != nil {
		return fmt.Errorf("%w; 0 keeps nothing, and 36500d keeps for good", err)
	}
	if _, unit, _ := term(string(text), timeUnits); unit == "" && d != 0 {
		return fmt.Errorf("%.64q needs a unit; write it like 12h or 30d", text)
	}
	*p = Period(d)
	return nil
}
