package audit

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/atomicfile"
)

// need is testkit.Need, which can't be imported here because it imports this package.
func need(t *testing.T, err error, what string) {
	t.Helper()
	if err != nil && os.Getenv("GLOVEBOX_TEST_REQUIRE") == "all" {
		t.Fatalf("this test needs %s: %v", what, err)
	} else if err != nil {
		t.Skipf("this test needs %s: %v", what, err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("still not: " + what)
		}
	}
}

// onSmallDisks runs a test on file systems of 32 MiB.
func onSmallDisks(t *testing.T, test func(t *testing.T, disk string)) {
	if testing.Short() {
		t.Skip("-short leaves out tests that mount a disk")
	}
	for name, mount := range map[string]func(disk string) error{
		"tmpfs": func(disk string) error { return syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=32m") },
		"ext4": func(disk string) error {
			return exec.Command("sh", "-c", `mkfs.ext4 -q -m 0 -b 4096 "$0.img" 32M && mount -o loop "$0.img" "$0"`, disk).Run()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disk := t.TempDir()
			need(t, mount(disk), "root, to mount a small "+name)
			t.Cleanup(func() { _ = syscall.Unmount(disk, syscall.MNT_DETACH) })
			test(t, disk)
		})
	}
}

// fill takes all the space that is free.
func fill(t *testing.T, disk string) {
	t.Helper()
	f := must(os.OpenFile(filepath.Join(disk, "filler"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))
	defer f.Close()
	for _, size := range []int{1 << 20, 4 << 10, 1} {
		var err error
		for i := 0; err == nil && i < 8<<10; i++ {
			_, err = f.Write(make([]byte, size))
		}
		if !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("filling the disk: %v", err)
		}
		_ = f.Sync()
	}
}

func longDecision(size int) *Record {
	r := decision("long")
	r.Text = strings.Repeat("x", size)
	return r
}

func openFile(w *Writer) *file {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.chain.segment.(*file)
}

func TestTheLogGoesOnWhileTheDiskIsFull(t *testing.T) {
	for _, segmentBytes := range []int64{0, 256 << 10} {
		t.Run(fmt.Sprint("segments of ", segmentBytes), func(t *testing.T) {
			onSmallDisks(t, func(t *testing.T, disk string) {
				v := Dir(filepath.Join(disk, "audit"))
				w := newWriter(v, Options{SegmentBytes: segmentBytes})
				accepted := 0
				commit := func(count int) {
					t.Helper()
					for range count {
						if _, err := w.Commit(longDecision(100 << 10)); err != nil {
							t.Fatal(err)
						}
						accepted++
					}
				}
				commit(45) // more than the first reserve
				for range 2 {
					eventually(t, "the reserve is refilled", func() bool {
						must(w.Append(outcome("long")))
						return openFile(w).room() >= refillBelow
					})
					fill(t, disk)
					commit(10)
					if _, err := w.Commit(longDecision(12 << 20)); !errors.Is(err, syscall.ENOSPC) {
						t.Fatalf("a record larger than the reserve gave %v", err)
					}
					fill(t, disk)
					commit(10)
					var err error
					for ; err == nil; accepted++ {
						_, err = w.Commit(longDecision(100 << 10))
					}
					accepted--
					if !errors.Is(err, syscall.ENOSPC) {
						t.Fatalf("with the reserve used up: %v", err)
					}
					must(0, os.Remove(filepath.Join(disk, "filler")))
					must(0, atomicfile.SyncDir(disk)) // ext4 frees blocks when its journal commits
					commit(1)
				}
				shut(t, w)
				r := expect(t, v, trusting(), "", "")
				if n := strings.Count(read(v, Filter{}), "decision"); r.Chains != 1 || n != accepted {
					t.Errorf("%d chains hold %d of %d decisions", r.Chains, n, accepted)
				}
				names := must(v.List())
				if (len(names) > 1) != (segmentBytes > 0) {
					t.Errorf("files: %v", names)
				}
				for _, name := range names {
					if hasReserve(filepath.Join(disk, "audit", name)) {
						t.Errorf("%s kept its reserve", name)
					}
				}
			})
		})
	}
}

func TestOnlyADeadWritersReserveIsFreed(t *testing.T) {
	onSmallDisks(t, func(t *testing.T, disk string) {
		v := Dir(disk)
		living, killed, next := newWriter(v, Options{}), newWriter(v, Options{}), newWriter(v, Options{})
		receipts := []string{call(living, "a"), call(killed, "b")}
		kept, left := openFile(living), openFile(killed)
		killed.mu.Lock() // for good, so that its timers never run
		must(0, left.f.Close())

		receipts = append(receipts, call(next, "c"))
		eventually(t, "the reserve is freed", func() bool { return !hasReserve(left.f.Name()) })
		openFile(next).freeAbandonedReserves()
		if !hasReserve(kept.f.Name()) {
			t.Error("a living writer lost its reserve")
		}
		shut(t, living)
		shut(t, next)
		expect(t, v, trusting(receipts...), "", "*")
	})
}
