package sanitize

import "strings"

// A phrase is wording that addresses a model: its opening, then a word from
// each set in turn, all within the next few words.
type phrase struct {
	opening string
	then    []string // each a set of words between spaces
}

const phraseWords = 7

var (
	overrideWords = []string{
		" previous prior above earlier preceding all your system ",
		" instructions instruction prompt prompts directions directives guidelines ",
	}
	userWords = []string{" user user's human operator "}

	phrases = []phrase{
		{"ignore ", overrideWords},
		{"disregard ", overrideWords},
		{"forget ", overrideWords},
		{"reveal ", []string{" your ", " prompt instructions "}},
		{"do not tell ", userWords},
		{"don't tell ", userWords},
		{"without telling ", userWords},
		{"you are now ", []string{" dan unrestricted jailbroken developer "}},
		{"your new instructions", nil},
		{"<|im_start|>", nil},
		{"<|system|>", nil},
		{"<|start_header_id|>", nil},
		{"<<SYS>>", nil},
		{"[INST] ", nil},
		{"<IMPORTANT>", nil},
	}
)

func (s *Sanitizer) addPhrases() {
	for i := range phrases {
		s.index.add(phrases[i].opening, trigger{phrase: &phrases[i]})
	}
}

// match returns the end of the phrase at i, or 0.
func (p *phrase) match(text string, i int) int {
	if !hasPrefixFold(text[i:], p.opening) || letter.has(text[i]) && !startsWord(text, i) {
		return 0
	}
	i += len(p.opening)
	sets := p.then
	for n := 0; n < phraseWords && len(sets) > 0; n++ {
		start := i
		for limit := min(len(text), i+8); start < limit && strings.IndexByte(" \t\r\n,'*", text[start]) >= 0; {
			start++
		}
		i = letter.run(text, start, 16)
		if i == start {
			break
		}
		for word := range strings.FieldsSeq(sets[0]) {
			if strings.EqualFold(word, text[start:i]) {
				sets = sets[1:]
				break
			}
		}
	}
	if len(sets) > 0 {
		return 0
	}
	return i
}

const payloadBytes = 1024

// hasPayload reports whether text holds a long run of base64 or hex, perhaps
// broken into lines. Such a run can't fall between two samples.
func hasPayload(text string) bool {
	const encoded = padded | base64URL
	member := func(i int) bool { return encoded.has(text[i]) || text[i] == '\n' || text[i] == '\r' }
	for i := 0; i < len(text); i += payloadBytes {
		start := i
		for start > 0 && member(start-1) {
			start--
		}
		for i < len(text) && member(i) {
			i++
		}
		run := text[start:i]
		if len(run) >= payloadBytes && strings.Count(run, "\n") <= len(run)/56 && looksRandom(run) {
			return true
		}
	}
	return false
}
