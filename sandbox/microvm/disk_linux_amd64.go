package microvm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/glovebox-mcp/glovebox/sandbox"
)

const (
	dataDiskFile = "data.ext4"
	// The list is complete, so that the host's mke2fs.conf can't add a feature that the machine's kernel lacks.
	// It has no journal, since the disk is never mounted twice.
	dataDiskFeatures = "none,64bit,dir_index,dir_nlink,ext_attr,extent,extra_isize,filetype,flex_bg,huge_file,large_file,sparse_super2,uninit_bg"
	bytesPerInode    = 8 << 10
	leastInodes      = 1024
)

func findMke2fs() (string, error) {
	// An ordinary user's PATH often lacks sbin.
	for _, candidate := range []string{"mke2fs", "/usr/sbin/mke2fs", "/sbin/mke2fs"} {
		if found, err := exec.LookPath(candidate); err == nil {
			return found, nil
		}
	}
	return "", &sandbox.Unavailable{Reason: "the microvm back end needs mke2fs to make a sandbox's disk; install e2fsprogs"}
}

// makeDataDisk formats a sparse file in folder and unlinks it. Its space is thus freed when the machine ends, even
// if the server was killed, and nothing on the host comes to mount or parse what the machine wrote.
func makeDataDisk(ctx context.Context, folder string, size int64) (*os.File, error) {
	if !filepath.IsAbs(folder) {
		return nil, fmt.Errorf("a sandbox on disk needs the absolute path of its folder, not %q", folder)
	}
	disk, err := os.OpenFile(filepath.Join(folder, dataDiskFile), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, fmt.Errorf("making the sandbox's disk: %w", err)
	}
	err = format(ctx, disk, size)
	err = errors.Join(err, os.Remove(disk.Name()))
	if err != nil {
		disk.Close()
		return nil, err
	}
	return disk, nil
}

func format(ctx context.Context, disk *os.File, size int64) error {
	mke2fs, err := findMke2fs()
	if err != nil {
		return err
	}
	if err := disk.Truncate(size); err != nil {
		return fmt.Errorf("making the sandbox's disk as large as sandbox.limits.disk: %w", err)
	}
	inodes := strconv.FormatInt(max(size/bytesPerInode, leastInodes), 10)
	stderr := &sandbox.LastWords{}
	command := exec.CommandContext(ctx, mke2fs, "-q", "-F", "-t", "ext4", "-b", "4096", "-I", "256", "-N", inodes, "-m", "0",
		"-O", dataDiskFeatures, "-E", "lazy_itable_init=1,nodiscard,num_backup_sb=0", disk.Name())
	command.Stderr = stderr
	if err := command.Run(); err != nil {
		return errors.New(stderr.After(fmt.Sprintf("formatting the sandbox's disk with %s: %v", mke2fs, err)))
	}
	return nil
}
