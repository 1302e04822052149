package paths

import "testing"

func TestCut(t *testing.T) {
	for _, c := range []struct {
		name, dir, rest string
		inside          bool
	}{
		{"/data", "/data", "", true},
		{"/data/a/b", "/data", "a/b", true},
		{"/data-old", "/data", "", false},
		{"/Data/a", "/data", "", false},
		{"/data", "/data/a", "", false},
		{"data/a", "/data", "", false},
		{"/", "/", "", true},
		{"/data", "/", "data", true},
		{"data", "/", "", false},
		{"", "/", "", false},
		{"a/b", "a", "b", true},
		{".", ".", "", true},
		{"a/b", ".", "a/b", true},
		{"/a", ".", "", false},
	} {
		rest, inside := Cut(c.name, c.dir)
		if rest != c.rest || inside != c.inside || Within(c.name, c.dir) != c.inside {
			t.Errorf("Cut(%q, %q) = %q, %t; want %q, %t", c.name, c.dir, rest, inside, c.rest, c.inside)
		}
	}
}
