package microvm

import (
	"errors"
	"fmt"
	"math"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
)

// qemu is the path of QEMU's program.
type qemu string

func findQEMU() (qemu, error) {
	for _, candidate := range []string{"qemu-system-x86_64", "/usr/bin/qemu-system-x86_64"} {
		found, _ := exec.LookPath(candidate)
		// The jail shows the system's folders and no others.
		if resolved, err := filepath.EvalSymlinks(found); err == nil && strings.HasPrefix(resolved, "/usr/") {
			return qemu(resolved), nil
		}
	}
	return "", errors.New(
		"the microvm back end needs qemu-system-x86_64 under /usr; on Debian and Ubuntu, install qemu-system-x86",
	)
}

func (q qemu) command(h hardware) []string {
	// The kernel panics when its init ends, and the reset that follows ends QEMU.
	kernel := "console=ttyS0 loglevel=1 panic=-1 reboot=t pci=off i8042.nokbd i8042.noaux cryptomgr.notests no_timer_check GOMAXPROCS=1"
	accelerator, model, cpus := "kvm", "host,-vmx,-svm", min(int(math.Ceil(h.cpus)), runtime.NumCPU())
	if h.emulated {
		// This is x86-64-v2. More or richer CPUs make emulation slower.
		accelerator, model, cpus = "tcg,tb-size=128", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand,-svm", 1
		kernel += fmt.Sprintf(" tsc=reliable tsc_early_khz=%d", timestampKHz())
	}
	argv := []string{
		string(q),
		"-sandbox",
		"on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-nodefaults",
		"-no-user-config",
		"-no-reboot",
		"-display",
		"none",
		"-nic",
		"none",
		"-serial",
		"stdio",
		"-machine",
		"microvm,acpi=on,rtc=on,pcie=off,usb=off,mem-merge=off",
		"-accel",
		accelerator,
		"-cpu",
		model,
		"-smp",
		strconv.Itoa(cpus),
		"-m",
		fmt.Sprintf("%dM", h.memory>>20),
		"-kernel",
		h.kernel,
		"-initrd",
		h.initramfs,
		"-append",
		kernel + " -- machine",
		"-drive",
		"id=root,if=none,format=raw,readonly=on,file.locking=off,file.filename=" + h.disk,
		"-device",
		"virtio-blk-device,drive=root",
		"-chardev",
		fmt.Sprintf("socket,id=stream,fd=%d", h.streamFD),
		"-device",
		"virtio-serial-device,max_ports=2",
		"-device",
		"virtserialport,chardev=stream,nr=1",
	}
	if h.dataDiskFD != 0 {
		// The disk ends with the machine, so flushes are ignored. By default a full host disk would pause the machine.
		const drive = "id=data,if=none,format=raw,auto-read-only=off,cache=unsafe,discard=unmap,werror=report,file.locking=off,file.filename=/dev/fdset/1"
		argv = append(
			argv,
			"-add-fd",
			fmt.Sprintf("fd=%d,set=1", h.dataDiskFD),
			"-drive",
			drive,
			"-device",
			"virtio-blk-device,drive=data",
		)
	}
	return argv
}
