package audit

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// sample is a closed log of that many calls, with their receipts.
func sample(t *testing.T, calls int, o Options) (d *disk, receipts []string) {
	d = newDisk()
	synctest.Test(t, func(t *testing.T) { // so that no timer adds a seal
		w := newWriter(d, o)
		for i := range calls {
			receipts = append(receipts, call(w, fmt.Sprint("c", i)))
		}
		shut(t, w)
	})
	return d, receipts
}

// rehash does what someone without the key can: it makes every hash agree again.
func rehash(lines []string) []string {
	prev := noDigest
	for i, line := range lines {
		f, _ := parseFrame([]byte(strings.TrimSuffix(line, "\n")))
		var data []byte
		data, prev = appendLine(
			nil,
			string(f.chain),
			uint64(i+1),
			string(f.time),
			fmt.Appendf(nil, `"type":%q%s`, f.kind, f.rest),
			prev,
		)
		lines[i] = string(data)
	}
	return lines
}

// This verifier follows docs/audit.md and uses nothing of the package.
func TestFormatIsAsDocumented(t *testing.T) {
	d, _ := sample(t, 2, Options{})
	public, prev, seals := testKey(0).Public().(ed25519.PublicKey), strings.Repeat("0", 64), 0
	for i, line := range d.lines(d.names()[0]) {
		var r, s map[string]any
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			t.Fatal(err)
		}
		hash := fmt.Sprintf("%x", sha256.Sum256([]byte(line[:len(line)-76])))
		head := fmt.Sprintf(`{"v":1,"chain":"%s","seq":%d,"time":"%s","type":"%s"`, r["chain"], i+1, r["time"], r["type"])
		tail := fmt.Sprintf(`,"prev":"%s","hash":"%s"}`+"\n", prev, hash)
		if !strings.HasPrefix(line, head) || !strings.HasSuffix(line, tail) ||
			d.names()[0] != r["chain"].(string)+"-000001.jsonl" {
			t.Fatalf("line %d: %s", i+1, line)
		}
		if seal, ok := r["seal"].(string); ok {
			seals++
			parts, kid := strings.Split(seal, "."), sha256.Sum256(public)
			if err := json.Unmarshal(must(base64.RawURLEncoding.DecodeString(parts[1])), &s); err != nil {
				t.Fatal(err)
			}
			if parts[0] != "gba1" ||
				!ed25519.Verify(public, []byte(parts[0]+"."+parts[1]), must(base64.RawURLEncoding.DecodeString(parts[2]))) ||
				s["kid"] != base64.RawURLEncoding.EncodeToString(kid[:])[:16] ||
				s["hash"] != prev ||
				s["seq"] != float64(i) ||
				s["time"] != r["time"] ||
				s["chain"] != r["chain"] ||
				line != head+`,"seal":"`+seal+`"`+tail {
				t.Fatalf("line %d: %v", i+1, s)
			}
		}
		prev = hash
	}
	if seals != 2 {
		t.Errorf("%d seals", seals)
	}
}

func TestEveryChangedByteFailsAtItsRecord(t *testing.T) {
	d, receipts := sample(t, 1, Options{})
	expect(t, d, trusting(receipts...), "", "")
	data, o, seq := d.files[d.names()[0]].data, trusting(), uint64(1)
	for i, was := range data {
		data[i] = was ^ 1<<(i%8)
		if i%16 == 0 && was != '\n' {
			data[i] = '\n'
		}
		if r := must(Verify(d, o)); r.OK() || r.Problems[0].Seq != seq || r.Problems[0].Line != int(seq) {
			t.Fatalf("byte %d of record %d: %v", i, seq, r.Problems)
		}
		data[i] = was
		if was == '\n' {
			seq++
		}
	}
}

func TestDamagedLines(t *testing.T) {
	good, _ := sample(t, 4, Options{})
	other, _ := sample(t, 4, Options{})
	name := good.names()[0]
	edit := func(l []string) []string {
		l[4] = strings.Replace(l[4], "ada", "bob", 1)
		return l
	}
	for what, c := range map[string]struct {
		damage func(l []string) []string
		want   string
	}{
		"edit":         {edit, name + ":5: record 5: the record was altered"},
		"remove":       {func(l []string) []string { return slices.Delete(l, 4, 6) }, "records 5 to 6 are missing"},
		"remove first": {func(l []string) []string { return l[1:] }, "record 1 is missing"},
		"reorder":      {func(l []string) []string { l[4], l[5] = l[5], l[4]; return l }, "out of order"},
		"repeat":       {func(l []string) []string { return slices.Insert(l, 4, l[3]) }, "repeated"},
		"blank line":   {func(l []string) []string { return slices.Insert(l, 4, "\n") }, "not a record"},
		"huge line":    {func(l []string) []string { return slices.Insert(l, 4, strings.Repeat("x", maxLine)+l[4]) }, ":5: record 5"},
		"foreign":      {func(l []string) []string { l[4] = other.lines(other.names()[0])[4]; return l }, "another chain"},
		"rehash one":   {func(l []string) []string { rehash(edit(l)[:5]); return l }, "record 6: the record does not follow"},
		"rehash all":   {func(l []string) []string { return rehash(edit(l)) }, "the seal does not match"},
		"insert":       {func(l []string) []string { return rehash(slices.Insert(l, 4, l[3])) }, "the seal does not match"},
		"no seals":     {func(l []string) []string { return rehash(slices.Delete(edit(l), 1, 2)[:8]) }, "first seal is missing"},
		"after close":  {func(l []string) []string { return rehash(append(l, l[2])) }, "closed the chain"},
		"junk at end":  {func(l []string) []string { return append(l, "x") }, "no crash"},
		"redate seal": {func(l []string) []string {
			l[10] = strings.Replace(l[10], `"time":"2`, `"time":"1`, 1)
			return rehash(l)
		}, "the seal does not match"},
		"long unsealed": {func(l []string) []string {
			return rehash(append(l[:2:2], slices.Repeat(l[2:3], maxUnsealed+1)...))
		}, "in a row have no seal"},
	} {
		t.Run(what, func(t *testing.T) {
			d := newDisk()
			d.set(name, c.damage(good.lines(name))...)
			expect(t, d, trusting(), c.want, "*")
		})
	}
}

func TestSealsByAnotherKey(t *testing.T) {
	for want, kid := range map[string]byte{"unknown key": 9, "signature is wrong": 0} {
		d, _ := sample(t, 1, Options{})
		lines := d.lines(d.names()[0])
		s := must(parseStatement(must(Checkpoints(d))[0]))
		claim, signature := s.sign(testKey(kid)), s.sign(testKey(9))
		forged := claim[:len(claim)-86] + signature[len(signature)-86:]
		lines[4] = strings.Replace(lines[4], s.text, forged, 1)
		d.set(d.names()[0], rehash(lines)...)
		if r := expect(t, d, trusting(), want, ""); r.Problems[0].Seq != 5 {
			t.Errorf("at %v", r.Problems)
		}
	}
}

func TestACutTailNeedsAnAnchor(t *testing.T) {
	var reg register
	good, receipts := sample(t, 3, reg.attach(Options{}))
	name, checkpoint := good.names()[0], must(Checkpoints(good))[0]
	whole := string(good.files[name].data)
	lastDecision := len(strings.Join(good.lines(name)[:7], ""))
	for size := len(whole) - 1; size >= 0; size -= 29 {
		d := newDisk()
		d.set(name, whole[:size])
		warning := "*"
		if size > 0 && whole[size-1] != '\n' {
			warning = "as after a crash"
		}
		expect(t, d, trusting(), "", warning)
		expect(t, d, trusting(checkpoint), "the chain was cut", "*")
		expect(t, d, reg.trusting(), "the chain was cut", "*")
		if size < lastDecision {
			expect(t, d, trusting(receipts[2]), "the receipt for call c2", "*")
		}
	}
}

func TestDeletedFiles(t *testing.T) {
	var reg register
	good, receipts := sample(t, 6, reg.attach(Options{SegmentBytes: 1200}))
	names := good.names()
	if len(names) < 3 {
		t.Fatalf("only %v", names)
	}
	expect(t, good, reg.trusting(receipts...), "", "")
	for i, name := range names {
		d := good.copyOf(false)
		delete(d.files, name)
		if i < len(names)-1 {
			expect(t, d, trusting(), name+": record", "")
		}
		expect(t, d, reg.trusting(), []string{"missing", "cut"}[(i+1)/len(names)], "")
	}
	expect(t, newDisk(), reg.trusting(), "registered, but its files are missing", "")
	expect(t, newDisk(), trusting(receipts[0]), "is missing", "")

	d := good.copyOf(false)
	d.files[names[0]], d.files[names[1]] = d.files[names[1]], d.files[names[0]]
	expect(t, d, trusting(), "out of order", "")

	d = newDisk()
	d.set(names[0])
	d.set("copy.jsonl")
	reg.set(names[0][:29], "")
	expect(t, d, reg.trusting(), "the chain was cut", "belongs to no chain")
}

func TestReceipts(t *testing.T) {
	good, receipts := sample(t, 1, Options{})
	name := good.names()[0]
	tail := func(keep int, old, replacement string) *disk {
		d, lines := newDisk(), good.lines(name)[:keep]
		lines[keep-1] = strings.Replace(lines[keep-1], old, replacement, 1)
		d.set(name, rehash(lines)...)
		return d
	}
	o := trusting(receipts[0] + "\n")
	expect(t, tail(4, "", ""), o, "", "not sealed")
	expect(t, tail(3, "", ""), o, "", "no outcome")
	expect(t, tail(3, "ada", "bob"), o, "not the one that the receipt", "*")
	expect(t, tail(4, `"ok"`, `"failed"`), o, "differs", "*")
	expect(t, tail(4, "c0ffee", "decaf"), o, "differs", "*")
	for _, bad := range []string{"", "gba1..", receipts[0][:len(receipts[0])-4], must(parseStatement(receipts[0])).sign(testKey(9))} {
		expect(t, good, trusting(bad), "can't be trusted", "")
	}

	d := newDisk()
	w := newWriter(d, Options{})
	at := must(w.Commit(&Record{Type: "decision", Call: "no", Effect: "deny", Status: "denied"}))
	shut(t, w)
	expect(t, d, trusting(must(w.Receipt(at, "no", "denied", ""))), "", "")
	if _, err := w.Receipt(Position{}, "no", "denied", ""); err == nil {
		t.Error("signed a receipt for nothing")
	}
}

func TestKeyRotation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, start := newDisk(), time.Now()
		w := newWriter(
			d,
			Options{Key: func() (ed25519.PrivateKey, error) { return testKey(byte(time.Since(start) / time.Hour)), nil }},
		)
		old := call(w, "a")
		time.Sleep(time.Hour)
		fresh := call(w, "b")
		shut(t, w)
		expect(t, d, trusting(old, fresh), "", "")
		if must(parseStatement(old)).Key == must(parseStatement(fresh)).Key {
			t.Error("the old key still signs receipts")
		}
		for name := range trusting().Keys {
			o := trusting()
			delete(o.Keys, name)
			expect(t, d, o, "unknown key", "")
		}
	})
}

func FuzzVerify(f *testing.F) {
	d := newDisk()
	w := newWriter(d, Options{})
	receipt := call(w, "c")
	shut(f, w)
	name, o := d.names()[0], trusting(receipt, must(Checkpoints(d))[0])
	good := string(d.files[name].data)
	f.Add(uint16(0), uint16(0), "")
	f.Add(uint16(300), uint16(5), "\n")
	f.Fuzz(func(t *testing.T, at, cut uint16, insert string) {
		from := int(at) % len(good)
		d, text := newDisk(), good[:from]+insert+good[min(len(good), from+int(cut)):]
		d.set(name, text)
		if must(Verify(d, o)).OK() != (text == good) {
			t.Fatalf("wrong verdict on %q", text)
		}
	})
}
