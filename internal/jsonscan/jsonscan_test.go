package jsonscan

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
)

func TestCheck(t *testing.T) {
	rules := Rules{MaxDepth: 3, MaxValues: 5, UniqueKeys: true, Key: func(parent, key string) error {
		if key == "bad" {
			return fmt.Errorf("bad under %q", parent)
		}
		return nil
	}}
	for _, c := range [][2]string{
		{` {"a":{"a":[1]},"b":"[[[[,,,,,,\"{"} `, "<nil>"},
		{`[[[]]]`, "<nil>"},
		{`[[[[`, "nested too deep"},
		{`[1,2,3,4,5]`, "<nil>"},
		{`[1,2,[3,4,5]]`, "too many values"},
		{`[{"a":1},{"a":1}]`, "<nil>"},
		{`{"a":1,"b":{},"\u0061":2}`, `repeated key "a"`},
		{"{\"\xff\":1,\"\\ud800\":2}", "repeated key \"\ufffd\""},
		{`{"bad":1}`, `bad under ""`},
		{`{"a":[{"b":1},{"bad":1}]}`, `bad under "a"`},
		{``, "not valid JSON"},
		{`[1}`, "not valid JSON"},
		{`{"a":}`, "not valid JSON"},
		{`{1:1}`, "not valid JSON"},
		{`{} {}`, "not one JSON value"},
		{`{}}`, "not one JSON value"},
	} {
		if got := fmt.Sprint(Check([]byte(c[0]), rules)); got != c[1] {
			t.Errorf("%q: got %s, want %s", c[0], got, c[1])
		}
	}
}

func TestMember(t *testing.T) {
	deep := strings.Repeat("[", 20000) + strings.Repeat("]", 20000)
	for _, c := range [][3]string{
		{`{"a":{"id":1},"id" : -2,"b":"cu`, `t"}`, `-2`},
		{`{"a":"cu`, `t"}, "id":"a b\"", "c":{"d":1,"id":3}}` + "\r\n", `"a b\""`},
		{`{"a":` + deep + `,"id":4}`, deep + `,"id":4}`, `4`},
		{`{"a":{"b":"cu`, `t","id":1}}`, ``},
		{`{"a":"cu`, `t","\"id":1}`, ``},
		{`{"id":12`, `34,"a":1}`, ``},
		{`["id",1`, `,2]`, ``},
		{``, ``, ``},
	} {
		if got := Member([]byte(c[0]), []byte(c[1]), "id"); string(got) != c[2] {
			t.Errorf("%.40s ... %.40s: got %s, want %s", c[0], c[1], got, c[2])
		}
	}
}

// A difference from encoding/json would let a value past the rules.
func FuzzAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{`{"a":[1,-0.5e3,true,null]}`, `"\ud800\u0041"`, `"\udc00\ud800\udc00"`, "\"\xe2\x82\xff\"", "\"\x01\"", `"\/\x"`, `01`, `[1,]`, "\ufeff1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if err := Check([]byte(text), Rules{}); (err == nil) != json.Valid([]byte(text)) {
			t.Fatalf("Check gave %v", err)
		}
		var key *string
		if json.Unmarshal([]byte(text), &key) != nil || key == nil {
			return
		}
		err := Check([]byte("{"+text+":1,"+text+":2}"), Rules{UniqueKeys: true})
		if repeated, is := errors.AsType[*RepeatedKeyError](err); !is || repeated.Key != *key {
			t.Fatalf("the key %q gave %v", *key, err)
		}
	})
}
