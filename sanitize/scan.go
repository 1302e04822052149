package sanitize

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/gabriel-vasile/mimetype"
)

const scanChunk = 128 << 10

var executableTypes = []string{
	"application/x-elf", "application/vnd.microsoft.portable-executable", "application/x-mach-binary",
	"application/wasm", "application/x-java-applet", "application/java-archive", "application/jar",
	"application/x-ms-installer", "application/x-ms-shortcut", "application/vnd.android.package-archive",
}

// Scan reads a file that leaves unchanged, in bounded memory, and returns what
// it holds and its MIME type. Masked counts what Text would mask. Archives and
// compressed data are not opened.
func (s *Sanitizer) Scan(r io.Reader) (Report, string, error) {
	report := Report{scanned: true}
	var mime string
	var window bytes.Buffer
	// Each round judges one chunk, with context on both sides.
	for from := 0; ; from = s.reach {
		want := from + max(scanChunk, s.reach) + s.reach
		_, err := io.CopyN(&window, r, int64(want-window.Len()))
		last := errors.Is(err, io.EOF)
		if err != nil && !last {
			return Report{}, "", err
		}
		if mime == "" {
			mime = report.classify(window.Bytes())
		}
		text, to := window.String(), window.Len()
		if !last {
			to -= s.reach
		}
		gaps := findGaps(text, false, s.wide)
		report.add(gaps, s.findHits(text, gaps), from, to, false)
		if hasPayload(text) {
			report.flag(flagEncoded)
		}
		if last {
			break
		}
		window.Next(to - s.reach)
	}
	if report.Invalid > 0 { // in binary data these turn up by chance
		report.Invisible = 0
	}
	return report, mime, nil
}

// classify flags a file by its first bytes, and returns its type without parameters.
func (r *Report) classify(head []byte) string {
	detected := mimetype.Detect(head)
	for m := detected; m != nil; m = m.Parent() {
		if slices.ContainsFunc(executableTypes, m.Is) {
			r.flag(flagExecutable)
		}
	}
	start := strings.TrimLeft(string(head[:min(len(head), 64)]), "\uFEFF \t\r\n")
	if strings.HasPrefix(start, "#!") && !strings.HasPrefix(start, "#![") || hasPrefixFold(start, "@echo off") ||
		hasPrefixFold(start, "<?php") {
		r.flag(flagScript)
	}
	mime, _, _ := strings.Cut(detected.String(), ";")
	return mime
}
