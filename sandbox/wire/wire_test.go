package wire

import (
	"bytes"
	"errors"
	"io"
	"testing"
)

// FuzzReceive feeds the host's reader what a hostile guest might send. Whatever passes must be safe to slice.
func FuzzReceive(f *testing.F) {
	for _, reply := range []Reply{
		{Job: &Job{Stdout: Output{Head: Excerpt{Bytes: []byte("abc"), From: 1, To: 2}, Tail: &Excerpt{}}}},
		{Listing: &Listing{Entries: []Entry{{Path: "a", Text: &Excerpt{Bytes: []byte("x"), To: 9}}}}},
		{Content: &Content{Text: Excerpt{From: -1}}},
	} {
		var stream bytes.Buffer
		if err := errors.Join(WriteFrame(&stream, Data, []byte("data")), Send(&stream, reply)); err != nil {
			f.Fatal(err)
		}
		f.Add(stream.Bytes())
	}
	f.Add([]byte("M\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		var reply Reply
		var data bytes.Buffer
		if Receive(bytes.NewReader(stream), MaxMessage, &reply, &data) != nil || reply.Check() != nil {
			return
		}
		var excerpts []*Excerpt
		if j := reply.Job; j != nil {
			excerpts = append(excerpts, &j.Stdout.Head, j.Stdout.Tail, &j.Stderr.Head, j.Stderr.Tail)
		}
		if reply.Content != nil {
			excerpts = append(excerpts, &reply.Content.Text)
		}
		if reply.Listing != nil {
			for _, entry := range reply.Listing.Entries {
				excerpts = append(excerpts, entry.Text)
			}
		}
		size := data.Len()
		for _, e := range excerpts {
			if e != nil {
				size += len(e.Bytes[e.From:e.To:len(e.Bytes)])
			}
		}
		if size > len(stream) {
			t.Fatalf("%d bytes came out of %d", size, len(stream))
		}
	})
}

func TestACutUploadNeverLooksWhole(t *testing.T) {
	content := bytes.Repeat([]byte("x"), MaxData+10)
	var stream bytes.Buffer
	_, err := DataWriter{W: &stream}.Write(content)
	if err = errors.Join(err, WriteFrame(&stream, End, nil)); err != nil {
		t.Fatal(err)
	}
	whole := stream.Bytes()
	if got, err := io.ReadAll(&DataReader{R: bytes.NewReader(whole)}); err != nil || !bytes.Equal(got, content) {
		t.Fatalf("read %d bytes: %v", len(got), err)
	}
	for _, size := range []int{0, 3, 5, MaxData + 5, len(whole) - 5, len(whole) - 1} {
		if _, err := io.ReadAll(&DataReader{R: bytes.NewReader(whole[:size])}); err == nil {
			t.Errorf("an upload cut to %d bytes was taken for whole", size)
		}
	}
}
