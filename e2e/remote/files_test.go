package remote

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestUploadAndDownload(t *testing.T) {
	t.Parallel()
	h := testkit.NewHost(t, testkit.Raced)
	h.Configure("http: {max_upload: 1MiB, max_body: 64KiB}")
	site := h.ServeHTTP(
		"--policy",
		h.Write(
			"policy.yaml",
			`{default: allow, rules: [{name: no-databases, on: export, when: 'file.path.endsWith(".db")', effect: deny}]}`,
		),
	)
	token, files := h.Mint("ann"), site.URL+"/files/"
	c, content := site.Client(token), make([]byte, 600<<10)
	rand.Read(content)

	send(t, "PUT", files+"in/gr%C3%B6%C3%9Fe%201.bin", token, string(content)).is(200, "Glovebox-Receipt:[")
	c.Shell("sha256sum <'in/größe 1.bin'").Prints(fmt.Sprintf("%x  -", sha256.Sum256(content)))
	if got := send(
		t,
		"GET",
		files+"in/gr%C3%B6%C3%9Fe%201.bin",
		token,
		"",
	).is(200); got.text != string(content) ||
		got.Trailer.Get("Glovebox-Receipt") == "" {
		t.Errorf("%d bytes came back, with the trailer %v", len(got.text), got.Trailer)
	}
	send(t, "PUT", files+"empty?sandbox=other", token, "").is(200)
	send(t, "GET", files+"empty?sandbox=other", token, "").is(200)
	send(t, "GET", files+"empty", token, "").is(422)
	send(t, "GET", files+"in", token, "").is(422, "folder")

	send(t, "PUT", files+"kept.db", token, "rows").is(200)
	send(t, "GET", files+"kept.db", token, "").is(403, "no-databases")
	reader := h.Mint("ann", "--tool", "read_file")
	send(t, "PUT", files+"a", reader, "a").is(403, "insufficient_scope")
	send(t, "GET", files+"a", reader, "").is(403, "insufficient_scope")

	// An upload that fails leaves the file as it was.
	large := strings.Repeat("x", 1<<20+1)
	send(t, "PUT", files+"kept.db", token, large, "Expect", "100-continue").is(413)
	do(t, request("PUT", files+"kept.db", token, io.MultiReader(strings.NewReader(large)))).is(413)
	for sent, status := range map[string]int{"stalled": 408, "cut": 400} {
		line, err := site.Dial(token)
		testkit.Check(t, err)
		defer line.Close()
		io.WriteString(line, strings.Replace(line.Head("Content-Length: 100\r\n"), "POST /mcp", "PUT /files/kept.db", 1)+sent)
		if sent == "cut" {
			testkit.Check(t, line.Conn.(interface{ CloseWrite() error }).CloseWrite())
		}
		if response, body, err := line.Answer(); err != nil || response.StatusCode != status {
			t.Errorf("an upload that was %s: %v %s", sent, err, body)
		}
	}
	c.Shell("cat kept.db").Prints("rows")
	c.Shell("head -c 2000000 /dev/zero >large").Is("ok")
	send(t, "GET", files+"large", token, "").is(403, "1MiB")
	if exports := h.Records(
		"export",
	); len(exports) == 0 ||
		exports[0].Files[0].SHA256 != fmt.Sprintf("%x", sha256.Sum256(content)) {
		t.Errorf("the download's record: %+v", exports)
	}
}
