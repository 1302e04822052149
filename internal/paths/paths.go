// Package paths compares slash-separated paths by whole elements, so that /data does not hold /data-old.
package paths

import "strings"

// Cut gives the part of name below dir, which is "" for dir itself. Both must be clean. The folder "." holds
// every relative name.
func Cut(name, dir string) (rest string, inside bool) {
	switch {
	case name == dir:
		return "", true
	case dir == "." && !strings.HasPrefix(name, "/"):
		return name, true
	}
	rest, inside = strings.CutPrefix(name, strings.TrimSuffix(dir, "/")+"/")
	if !inside {
		return "", false
	}
	return rest, true
}

// Within reports whether name is dir or lies below it.
func Within(name, dir string) bool {
	_, inside := Cut(name, dir)
	return inside
}
