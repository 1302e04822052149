package testkit

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

// Kilobytes reads one figure, such as VmRSS, from a process's status.
func Kilobytes(pid int, name string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return figure(string(status), `(?m)^`+name+`:\s*(\d+)`)
}

func figure(text, pattern string) float64 {
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		return 0
	}
	value, _ := strconv.ParseFloat(match[1], 64)
	return value
}

// CPUTime is what a process's living threads have used.
func CPUTime(pid int) (used time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	for _, thread := range threads {
		stat, _ := os.ReadFile(thread)
		used += time.Duration(figure(string(stat), `^(\d+)`))
	}
	return used
}

// Children lists a process's children whose command line starts with a prefix.
func Children(pid int, prefix string) (pids []int) {
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range all {
		if line, _ := os.ReadFile(dir + "/cmdline"); strings.HasPrefix(string(line), prefix) {
			if child, _ := strconv.Atoi(filepath.Base(dir)); int(Kilobytes(child, "PPid")) == pid {
				pids = append(pids, child)
			}
		}
	}
	return pids
}

// Metric reads one series from a metrics listener.
func Metric(t testing.TB, url, series string) float64 {
	t.Helper()
	response, err := http.Get(url)
	Check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	Check(t, err)
	return figure(string(text), `(?m)^`+regexp.QuoteMeta(series)+` (\S+)$`)
}
