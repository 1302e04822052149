package sanitize

import (
	"bytes"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestTheSieveMissesNoFormAtAnyOffsetOrLineLength(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, value := range []string{"k7Qz", "k7Qz-91x", "made-up/Value+0123456789"} {
		s, err := New(Options{Secrets: map[string]string{"A": value}})
		if err != nil {
			t.Fatal(err)
		}
		for _, n := range s.needles {
			for offset := range 40 {
				form := n.text[:1]
				for _, c := range n.text[1:] {
					if n.wraps && random.IntN(4) == 0 {
						form += lineBreaks[random.IntN(3)]
					}
					form += string(c)
				}
				text := []byte(strings.Repeat(".", offset) + form + strings.Repeat(".", offset))
				given := bytes.Clone(text)
				var out bytes.Buffer
				m := s.MaskSecrets(&out)
				cut := random.IntN(len(text))
				if cut > 0 && text[cut-1] == '\n' {
					cut = 0 // a line's end is not waited for after only a few letters
				}
				_, _ = m.Write(given[:cut])
				_, _ = m.Write(given[cut:])
				m.Close()
				if out.Len() != len(text) || strings.Trim(out.String(), ".*\r\n") != "" || !bytes.Equal(given, text) {
					t.Fatalf("%q cut at %d gave %q", text, cut, out.String())
				}
			}
		}
	}
}

func BenchmarkMaskSecrets(b *testing.B) {
	w := newSanitizer(b, Options{Secrets: map[string]string{"A": "made-up/Value+0123456789"}}).MaskSecrets(io.Discard)
	block := make([]byte, 32<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block)
	b.SetBytes(int64(len(block)))
	for b.Loop() {
		_, _ = w.Write(block)
	}
}
