package policies

import (
	"math/rand/v2"
	"regexp"
	"testing"

	"github.com/google/cel-go/common/types"
)

// grammar makes conditions with errors, shadowed names and nested loops.
var grammar = map[string][]string{
	"BOOL": {
		`TEXT == TEXT`,
		`TEXT in LIST`,
		`TEXT in ["a", "ls"]`,
		`TEXT.matches("^[al]")`,
		`dyn(TEXT)`,
		`!(BOOL)`,
		`(BOOL || BOOL)`,
		`(BOOL && BOOL)`,
		`LIST.all(tool, BOOL)`,
		`LIST.exists(tool, BOOL)`,
		`LIST.exists_one(tool, BOOL)`,
		`LIST.all(x, x == TEXT || BOOL)`,
		`commands.exists(c, c.name == TEXT || c.args == LIST)`,
		`args.headers.all(tool, BOOL)`,
	},
	"TEXT": {
		`tool`,
		`"a"`,
		`caller.subject`,
		`args.headers[TEXT]`,
		`(TEXT + TEXT)`,
		`LIST[0]`,
		`(BOOL ? TEXT : TEXT)`,
		`commands[1].name`,
		`.tool`,
	},
	"LIST": {
		`caller.holders`,
		`sandbox.labels`,
		`["a", "ls"]`,
		`[TEXT, TEXT]`,
		`(LIST + LIST)`,
		`LIST.map(tool, TEXT)`,
		`LIST.filter(tool, BOOL)`,
	},
}

var symbol = regexp.MustCompile(`BOOL|TEXT|LIST`)

func generate(random *rand.Rand, kind string, depth int) string {
	choices := grammar[kind]
	if depth <= 0 {
		choices = choices[:3]
	}
	return symbol.ReplaceAllStringFunc(
		choices[random.IntN(len(choices))],
		func(kind string) string { return generate(random, kind, depth-1) },
	)
}

func TestChargesKeepTheMeaning(t *testing.T) {
	env := eventEnvironment(onCall).withArguments(catalog["fetch_url"])
	in := call("fetch_url", "headers", map[string]string{"a": "b", "b": "ls"})
	in.Shell, in.Caller = new("a ls; ls a ls"), Caller{Subject: "b", Holders: []string{"b", "a", "c"}}
	random := rand.New(rand.NewPCG(3, 4))
	outcomes := map[string]int{}
	for range 600 {
		text := generate(random, "BOOL", 4)
		checked, issues := env.Compile(text)
		if issues.Err() != nil {
			t.Fatal(issues)
		}
		plain, err := env.Program(checked)
		if err != nil {
			t.Fatal(err)
		}
		ours, err := compileCondition(text, env)
		if err != nil {
			t.Fatal(text, err)
		}
		want, _, wantErr := plain.Eval(newScope(in, false))
		got, gotErr := ours.run(newScope(in, false))
		if (gotErr != nil) != (wantErr != nil) || gotErr == nil && got != want {
			t.Fatalf("%s: got %v, %v; cel-go gives %v, %v", text, got, gotErr, want, wantErr)
		}
		if wantErr != nil {
			want = types.String("error")
		}
		outcomes[types.Format(want)]++
	}
	if min(outcomes["true"], outcomes["false"], outcomes[`"error"`]) < 30 {
		t.Errorf("the sample is lopsided: %v", outcomes)
	}
}
