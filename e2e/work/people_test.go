package work

import (
	"bytes"
	"fmt"
	"image"
	_ "image/jpeg"
	_ "image/png"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// picture checks that a result holds one image that a model can take.
func picture(t *testing.T, r *testkit.Result) image.Config {
	t.Helper()
	if r.Raw.IsError || len(r.Images) != 1 || r.Fields != nil {
		t.Fatalf("%d images, with:\n%s", len(r.Images), r.Text)
	}
	size, _, err := image.DecodeConfig(bytes.NewReader(r.Images[0]))
	testkit.Check(t, err)
	if len(r.Images[0])*4/3 > 700_000 || max(size.Width, size.Height) > 2000 {
		t.Fatalf("an image of %d bytes, %d by %d", len(r.Images[0]), size.Width, size.Height)
	}
	return size
}

func TestTheAnalyst(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		needModules(t, on, "pandas", "matplotlib", "openpyxl")
		var csv strings.Builder
		csv.WriteString("order,region,amount,note\n")
		regions, totals := []string{"大阪", "東京"}, [2]int{}
		for n := 0; csv.Len() < 20<<20; n++ {
			fmt.Fprintf(
				&csv,
				"%d,%s,%d,\"delivered to the loading dock, and signed for by the duty manager\"\n",
				n,
				regions[n%2],
				n%97,
			)
			totals[n%2] += n % 97
		}
		h, c := serve(t, on, "mounts: {data: {path: ~/exports}}\nsandbox: {limits: {cpus: 1}}", "exports/sales.csv", csv.String())
		c.Call("list_files").Holds("data/sales.csv")
		c.Call("read_file", "path", "data/sales.csv", "limit", 3).Holds("order,region", "東京")
		for _, imports := range []string{"import matplotlib.pyplot as plt", "import matplotlib.pyplot, numpy, pandas as pd"} {
			same(t, finished(c, c.Python(imports)).Is("ok").Field("stderr"), "")
		}
		c.Python("import os\nnumpy.ones((300, 300)) @ numpy.ones((300, 300))\nprint(len(os.listdir('/proc/self/task')), os.environ['OMP_NUM_THREADS'])").
			Prints("1 1")
		finished(
			c,
			c.Python("sales = pd.read_csv('data/sales.csv')\nby_region = sales.groupby('region')[['amount']].sum()\nby_region"),
		).
			Is("ok").
			Holds("amount", fmt.Sprint(totals[0]), fmt.Sprint(totals[1]))
		// Matplotlib warns on stderr of each glyph that its fonts lack.
		picture(t, finished(c, c.Python("by_region.plot.bar(title='地域別の売上')\nplt.show()")).Lacks("[stderr]"))
		finished(c, c.Python("by_region.to_excel('summary.xlsx')")).Is("ok").Holds("created /workspace/summary.xlsx")
		c.Call("export_files", "paths", []string{"summary.xlsx"}).Is("ok")
		sheet := onHost(
			h,
			`python3 -c "import zipfile; print(zipfile.ZipFile('glovebox-output/summary.xlsx').read('xl/worksheets/sheet1.xml'))"`,
		)
		if !strings.Contains(sheet, fmt.Sprintf("<v>%d</v>", totals[1])) {
			t.Errorf("the workbook lacks the total %d: %s", totals[1], sheet)
		}

		c.Python("plt.plot([1, 2]); 1 / 0").Holds("ZeroDivisionError")
		c.Python("print('no chart is left over')").Prints("no chart is left over")
		c.Python("from PIL import Image\nwide = Image.new('RGB', (3000, 60), 'teal')\nwide.save('wide.png')").Is("ok")
		for _, result := range []*testkit.Result{c.Python("wide"), c.Call("read_file", "path", "wide.png")} {
			same(t, fmt.Sprint(picture(t, result).Width), "2000")
		}
		picture(t, c.Python("Image.frombytes('RGB', (480, 480), os.urandom(480 * 480 * 3)).show()"))
	})
}

// finished waits for a call that a slow machine turned into a job.
func finished(c *testkit.Client, r *testkit.Result) *testkit.Result {
	for r.Field("status") == "running" {
		r = c.Call("read_job", "job", r.Field("job"), "wait_seconds", 40)
	}
	return r
}

func TestTheIDEAgent(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		needModules(t, on, "pytest")
		h := testkit.NewHost(t, on)
		const source = "def total(prices):\r\n    return sum(prices[1:])\r\n\r\n\r\ndef count(prices):\r\n    return len(prices)"
		h.Write("shop/cart.py", source)
		h.Write("shop/test_cart.py", "from cart import total\n\ndef test_total():\n    assert total([1, 2]) == 3\n")
		onHost(h, "cd shop; git init -q; git add .; git commit -qm first")
		const fingerprint = "find shop -printf '%p %s %T@ %m\n' | sort"
		before := onHost(h, fingerprint)

		c := h.Serve("--mount", h.Path("shop")+":review")
		finished(c, c.Shell("python3 -m pytest -q", "cwd", "shop")).Is("failed").Holds("1 failed")
		c.Call("search_files", "pattern", `def total\(`, "glob", "*.py").Holds("shop/cart.py:1:")
		c.Call("edit_file", "path", h.Path("shop/cart.py"), "old_text", "prices[1:]", "new_text", "prices").Is("ok")
		finished(c, c.Shell("python3 -m pytest -q", "cwd", "shop")).Is("ok").Holds("1 passed")
		c.Shell("git diff --numstat", "cwd", "shop").Prints("1\t1\tcart.py")
		c.Call("review_changes").Holds("1 changed files", "-    return sum(prices[1:])", "+    return sum(prices)")
		same(t, onHost(h, fingerprint), before)

		c.Call("apply_changes").Is("ok")
		same(t, h.Read("shop/cart.py"), strings.Replace(source, "[1:]", "", 1))
		same(t, onHost(h, "cd shop; git status --porcelain --ignored"), "M cart.py")
		c.Call("review_changes").Holds("0 changed files")
		h.Must("audit", "verify")
	})
}
