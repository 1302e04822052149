package audit

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
)

const (
	keysFile   = "keys.json"
	reportFile = "report.json"
)

// A manifest is a bundle's report.json. It is not signed.
type manifest struct {
	Version int       `json:"v"`
	Since   time.Time `json:"since,omitzero"`
	Until   time.Time `json:"until,omitzero"`
	Files   []string  `json:"files"`
	*Report
}

// Export writes a zip of the whole segments that overlap a period, with the
// public keys and a report. A zero time leaves that end open. The report is of
// the whole log, since a gap has no date, and warns of what retention has taken
// from the period.
func Export(w io.Writer, v Volume, since, until time.Time, o VerifyOptions, jwks []byte) (*Report, error) {
	if !until.IsZero() && until.Before(since) {
		return nil, errors.New("the period ends before it begins")
	}
	report, err := Verify(v, o)
	if err != nil {
		return nil, err
	}
	chains, _, err := listChains(v)
	if err != nil {
		return nil, err
	}
	m := &manifest{Version: version, Since: since.UTC(), Until: until.UTC(), Files: []string{}, Report: report}
	for _, c := range chains {
		if err := m.choose(v, c); err != nil {
			return nil, fmt.Errorf("read the audit log: %w", err)
		}
	}
	if err := m.pack(w, v, jwks); err != nil {
		return nil, fmt.Errorf("export the audit log: %w", err)
	}
	return report, nil
}

// choose adds an unbroken run of c's segments, and its markers.
func (m *manifest) choose(v Volume, c *chainFiles) error {
	since := stamp(m.Since)
	late := func(at string) bool { return !m.Until.IsZero() && at > stamp(m.Until) }
	if late(c.began()) {
		return nil
	}
	var chosen []part
	for _, p := range c.segments {
		first, err := firstTime(v, p.name)
		if err != nil {
			return err
		}
		if late(first) {
			break
		}
		last, found, err := lastFrame(v, p.name, "")
		if err != nil {
			return err
		}
		if len(chosen) > 0 || !found || string(last.time) >= since {
			chosen = append(chosen, p)
		}
	}
	marker, err := latestMarker(v, c)
	if err != nil {
		return err
	}
	gap := marker != nil && marker.Through >= since
	if gap {
		m.Warnings = append(
			m.Warnings,
			Finding{
				Chain:   c.id,
				Message: fmt.Sprintf("%s pruned, the last of them written at %s", span(1, marker.Seq), marker.Through),
			},
		)
	}
	if gap || len(chosen) > 0 {
		for _, p := range append(chosen, c.markers...) {
			m.Files = append(m.Files, p.name)
		}
	}
	return nil
}

// firstTime returns the time of a file's first record, or "" if it has none.
func firstTime(v Volume, name string) (string, error) {
	f, err := v.Open(name)
	if err != nil {
		return "", err
	}
	defer f.Close()
	line, err := newLineReader(f).next()
	if err != nil && !errors.Is(err, io.EOF) {
		return "", err
	}
	first, _ := parseFrame(line)
	return string(first.time), nil
}

func (m *manifest) pack(w io.Writer, v Volume, jwks []byte) error {
	z := zip.NewWriter(w)
	add := func(name string, r io.Reader) error {
		entry, err := z.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Deflate, Modified: time.Now()})
		if err == nil {
			_, err = io.Copy(entry, r)
		}
		return err
	}
	for _, name := range m.Files {
		f, err := v.Open(name)
		if err != nil {
			return err
		}
		if err := errors.Join(add(name, f), f.Close()); err != nil {
			return err
		}
	}
	report, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	return errors.Join(add(keysFile, bytes.NewReader(jwks)), add(reportFile, bytes.NewReader(append(report, '\n'))), z.Close())
}
