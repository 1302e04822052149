package microvm

import (
	"math"
	"sync"
	"time"
)

// timestamp reads the CPU's time-stamp counter.
func timestamp() uint64

// timestampKHz is the counter's rate. An emulated machine has the host's counter, and on a busy host its kernel
// fails to measure that against the emulated timer, and then hangs or keeps bad time.
var timestampKHz = sync.OnceValue(func() int64 {
	firstCount, firstTime := sampleCounter()
	time.Sleep(20 * time.Millisecond)
	lastCount, lastTime := sampleCounter()
	return int64(float64(lastCount-firstCount) / lastTime.Sub(firstTime).Seconds() / 1000)
})

// sampleCounter pairs a count with a time, taking the try that was least interrupted.
func sampleCounter() (count uint64, at time.Time) {
	narrowest := uint64(math.MaxUint64)
	for range 16 {
		before, now, after := timestamp(), time.Now(), timestamp()
		if after-before < narrowest {
			narrowest, count, at = after-before, before, now
		}
	}
	return count, at
}
