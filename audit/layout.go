package audit

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	chainLayout  = "20060102T150405Z"
	chainPattern = `\d{8}T\d{6}Z-[0-9a-f]{12}`
)

var (
	chainName = regexp.MustCompile(`^` + chainPattern + `$`)
	fileName  = regexp.MustCompile(`^(` + chainPattern + `)-(\d{6,9})\.(jsonl|[0-9a-f]{12}\.pruned)$`)
)

func randomHex() string {
	var b [6]byte
	rand.Read(b[:])
	return hex.EncodeToString(b[:])
}

// newChainID sorts by age, so that readers can tell when a chain began without opening it.
func newChainID(now time.Time) string { return now.UTC().Format(chainLayout) + "-" + randomHex() }

func segmentName(chain string, number int) string { return fmt.Sprintf("%s-%06d.jsonl", chain, number) }

// markerName is random in part, since two servers may prune one chain at once.
func markerName(chain string, number int) string {
	return fmt.Sprintf("%s-%06d.%s.pruned", chain, number, randomHex())
}

// A part is one file of a chain.
type part struct {
	name   string
	number int
}

// chainFiles lists a chain's files, oldest first.
type chainFiles struct {
	id                string
	segments, markers []part
}

// began is a time no later than the chain's first record.
func (c *chainFiles) began() string {
	t, _ := time.Parse(chainLayout, c.id[:len(chainLayout)]) // a date that isn't one sorts first
	return stamp(t)
}

// listChains sorts a volume's files into chains, oldest first. strays look like
// segments but belong to no chain.
func listChains(v Volume) (chains []*chainFiles, strays []string, err error) {
	names, err := v.List()
	if err != nil {
		return nil, nil, fmt.Errorf("list the audit log: %w", err)
	}
	byID := map[string]*chainFiles{}
	for _, name := range names {
		m := fileName.FindStringSubmatch(name)
		if m == nil {
			if strings.HasSuffix(name, ".jsonl") {
				strays = append(strays, name)
			}
			continue
		}
		c := byID[m[1]]
		if c == nil {
			c = &chainFiles{id: m[1]}
			byID[c.id] = c
		}
		number, _ := strconv.Atoi(m[2]) // at most nine digits
		if m[3] == "jsonl" {
			c.segments = append(c.segments, part{name, number})
		} else {
			c.markers = append(c.markers, part{name, number})
		}
	}
	byNumber := func(a, b part) int { return cmp.Or(a.number-b.number, strings.Compare(a.name, b.name)) }
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		c := byID[id]
		slices.SortFunc(c.segments, byNumber)
		slices.SortFunc(c.markers, byNumber)
		chains = append(chains, c)
	}
	return chains, strays, nil
}

// readMarker returns a marker's statement. whole is false if its writing was cut short.
func readMarker(v Volume, name string) (text string, whole bool, err error) {
	f, err := v.Open(name)
	if err != nil {
		return "", false, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, 8<<10))
	text, whole = strings.CutSuffix(string(data), "\n")
	return text, whole, err
}

// latestMarker returns the newest marker of c that is well formed, or nil. It checks no signature.
func latestMarker(v Volume, c *chainFiles) (*statement, error) {
	for _, p := range slices.Backward(c.markers) {
		text, whole, err := readMarker(v, p.name)
		if err != nil {
			return nil, err
		}
		if s, err := parseStatement(text); whole && err == nil && s.Kind == kindPruned && s.Chain == c.id {
			return s, nil
		}
	}
	return nil, nil
}
