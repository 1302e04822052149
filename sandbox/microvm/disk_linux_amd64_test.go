package microvm

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func needMke2fs(t *testing.T) string {
	t.Helper()
	mke2fs, err := findMke2fs()
	if err != nil {
		t.Skip(err)
	}
	return mke2fs
}

func checkEmpty(t *testing.T, folder string) {
	t.Helper()
	if left, err := os.ReadDir(folder); err != nil || len(left) > 0 {
		t.Errorf("the folder holds %v: %v", left, err)
	}
}

func TestADataDiskIsSparseAndSound(t *testing.T) {
	e2fsck := filepath.Join(filepath.Dir(needMke2fs(t)), "e2fsck")
	for _, size := range []int64{1 << 20, 10_000_001, 10 << 30, 64 << 30} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			folder := t.TempDir()
			disk, err := makeDataDisk(t.Context(), folder, size)
			if err != nil {
				t.Fatal(err)
			}
			defer disk.Close()
			checkEmpty(t, folder)
			info, err := disk.Stat()
			if err != nil {
				t.Fatal(err)
			}
			used := info.Sys().(*syscall.Stat_t).Blocks * 512
			if info.Size() != size || used > 8<<20 {
				t.Errorf("the file has %d bytes, and takes %d", info.Size(), used)
			}
			check := exec.Command(e2fsck, "-f", "-n", "/proc/self/fd/3")
			check.ExtraFiles = []*os.File{disk}
			if output, err := check.CombinedOutput(); err != nil {
				t.Errorf("e2fsck: %v\n%s", err, output)
			}
		})
	}
}

func TestAFailedDataDiskLeavesNothing(t *testing.T) {
	needMke2fs(t)
	folder := t.TempDir()
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for _, test := range []struct {
		ctx          context.Context
		folder, want string
		size         int64
	}{
		{t.Context(), "", "absolute path", 1 << 20},
		{t.Context(), filepath.Join(folder, "absent"), "no such file", 1 << 20},
		{t.Context(), folder, "formatting", 8 << 10},
		{cancelled, folder, "canceled", 1 << 20},
	} {
		_, err := makeDataDisk(test.ctx, test.folder, test.size)
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("want %q: %v", test.want, err)
		}
		checkEmpty(t, folder)
	}
}
