package policies

import (
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/yamlfile"
)

const maxRules = 1000

//go:embed presets/*.yaml
var presets embed.FS

// Presets returns the names of the built-in policies.
func Presets() []string { return []string{"default", "read-only", "strict", "clean-room"} }

type document struct {
	Default  string     `yaml:"default" enum:"allow,ask,deny" doc:"What happens to a call that no rule matches. Deny when absent."`
	Withhold string     `yaml:"withhold" doc:"A CEL condition over sandbox. Where it holds, nothing of the sandbox's data is stored."`
	Rules    []ruleSpec `yaml:"rules" doc:"Deny beats ask and ask beats allow, in any order."`
	Tests    []testSpec `yaml:"tests" doc:"Examples with their expected decisions, run by glovebox policy test."`
}

// Schema returns the JSON Schema of a policy file.
func Schema() []byte { return yamlfile.Schema("Glovebox policy", document{}) }

// Load returns the preset of that name, or else the policy in that file.
func Load(nameOrPath string, c Catalog) (*Policy, error) {
	text, err := read(nameOrPath)
	if err != nil {
		return nil, err
	}
	return Parse(nameOrPath, text, c)
}

func read(name string) ([]byte, error) {
	if slices.Contains(Presets(), name) {
		return presets.ReadFile("presets/" + name + ".yaml")
	}
	info, err := os.Stat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf(
			"policy %s: %w; give a file or one of the presets %s",
			name,
			fs.ErrNotExist,
			strings.Join(Presets(), ", "),
		)
	case err != nil:
		return nil, fmt.Errorf("policy: %w", err)
	case !info.Mode().IsRegular(): // opening a pipe could block every call
		return nil, fmt.Errorf("policy %s is not a regular file; give a YAML file or a preset", name)
	}
	f, err := os.Open(name)
	if err != nil {
		return nil, fmt.Errorf("policy: %w", err)
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, yamlfile.MaxBytes+1))
}

// Parse checks and compiles a policy. Errors cite file and the line.
func Parse(file string, text []byte, c Catalog) (*Policy, error) {
	doc := document{Default: string(Deny)}
	source, err := yamlfile.Decode(file, text, &doc)
	if err != nil {
		return nil, err
	}
	p := &Policy{name: file, catalog: c, bound: map[slot][]binding{}}
	if p.text, err = yamlfile.Text(file, text); err != nil {
		return nil, err
	}
	sum := sha256.Sum256([]byte(p.text))
	p.hash = hex.EncodeToString(sum[:])
	l := &loader{Policy: p, Source: source, tools: sortedKeys(c), programs: map[compilation]*program{}}
	if err := l.load(&doc); err != nil {
		return nil, err
	}
	return p, nil
}

// A loader builds a Policy.
type loader struct {
	*Policy
	*yamlfile.Source
	tools    []string // the catalog's keys
	programs map[compilation]*program
}

func (l *loader) load(doc *document) (err error) {
	// An editor empties a file before it saves; that must not count as a new policy.
	if !l.Has("default") && len(doc.Rules) == 0 {
		return l.Errorf("", "the policy is empty; give it `default:` or `rules:`")
	}
	if len(doc.Rules) > maxRules {
		return l.Errorf("rules", "a policy holds at most %d rules", maxRules)
	}
	if l.fallback, err = l.effect("default", doc.Default); err != nil {
		return err
	}
	if l.Has("withhold") {
		if l.withhold, err = compileCondition(doc.Withhold, withholdEnvironment()); err != nil {
			return l.Errorf("withhold", "withhold: %w", err)
		}
	}
	for i, spec := range doc.Rules {
		if err := l.addRule(i, spec); err != nil {
			return err
		}
	}
	for i, spec := range doc.Tests {
		if err := l.addTest("tests."+strconv.Itoa(i), spec); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) effect(path, word string) (Effect, error) {
	word, err := l.choice(path, word, []string{string(Allow), string(Ask), string(Deny)})
	return Effect(word), err
}

// choice returns word, in lower case, if it is one of the choices.
func (l *loader) choice(path, word string, choices []string) (string, error) {
	word = strings.ToLower(word)
	if slices.Contains(choices, word) {
		return word, nil
	}
	return "", l.Errorf(
		path,
		"%s must be one of %s%s",
		path[strings.LastIndexByte(path, '.')+1:],
		strings.Join(choices, ", "),
		suggest(word, choices),
	)
}

// suggest returns the end of an error message that offers the nearest known word, or "".
func suggest(word string, known []string) string {
	if near := yamlfile.Nearest(word, known); near != "" {
		return "; did you mean " + near + "?"
	}
	return ""
}
