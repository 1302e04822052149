package units

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestSizes(t *testing.T) {
	for text, want := range map[string]string{
		"512m": "512MiB", "512 MB": "512MiB", " 2GiB ": "2GiB", "1.5g": "1536MiB", "1024": "1KiB",
		"0": "0", "010": "10B", "0.1": "1B", "3 bytes": "3B",
	} {
		if got, err := ParseSize(text); err != nil || got.String() != want {
			t.Errorf("ParseSize(%q) = %v, %v; want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", "m", "-1", "1e9", "1g2m", "1.2.3", "5 parsecs", "9999999999t", "1 2", "."} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("ParseSize(%q) = %v, want an error", text, got)
		}
	}
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"30": 30 * time.Second, "5m": 5 * time.Minute, "5 Min": 5 * time.Minute, "7d": 7 * day, "1w": 7 * day,
		"1h 30m": 90 * time.Minute, "0.25": 250 * time.Millisecond, "0": 0, "1h0m0s": time.Hour,
	} {
		if got, err := ParseDuration(text); err != nil || got.D() != want {
			t.Errorf("ParseDuration(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "soon", "-5s", "1h30", "1 2s", "1 month", "999999999d"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("ParseDuration(%q) = %v, want an error", text, got)
		}
	}
}

func TestTextRoundTrips(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		n := random.Int64N(1<<20) << random.IntN(42)
		var s Size
		text, _ := Size(n).MarshalText()
		if err := s.UnmarshalText(text); err != nil || int64(s) != n {
			t.Fatalf("%d bytes became %s, then %d, %v", n, text, s, err)
		}
		var d Duration
		text, _ = Duration(n).MarshalText()
		if err := d.UnmarshalText(text); err != nil || int64(d) != n {
			t.Fatalf("%d ns became %s, then %d, %v", n, text, d, err)
		}
	}
}

func TestAPeriodNeedsItsUnit(t *testing.T) {
	for text, valid := range map[string]bool{"0": true, "0s": true, "30d": true, "30 days": true, "36500d": true, "30": false, "never": false, "-1": false} {
		var p Period
		if err := p.UnmarshalText([]byte(text)); (err == nil) != valid {
			t.Errorf("%q: got %s, %v", text, p, err)
		}
	}
}
