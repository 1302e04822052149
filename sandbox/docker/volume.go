package docker

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/mount"
)

const guestFolder = "/.glovebox"

// guestVolume names a volume that holds the guest, which works with a remote daemon too.
//
// It is filled through a container that never starts. Docker makes the volume along with that container, and
// the container is removed only once the copy is whole. So a volume with no such container is ready, and the
// container's name is a lock between servers.
func (b *backend) guestVolume(ctx context.Context, from image.InspectResponse) (string, error) {
	b.filling.Lock()
	defer b.filling.Unlock()
	if name, ok := b.volumes[from.Architecture]; ok {
		// A pruned volume would otherwise be made anew, empty.
		if _, err := b.api.VolumeInspect(ctx, name); err == nil {
			return name, nil
		}
	}
	program, err := b.options.Guest(ctx, from.Architecture)
	if err != nil {
		return "", err
	}
	name := fmt.Sprintf("glovebox-guest-%.8x", sha256.Sum256(program))
	const abandonedAfter = 20 * time.Second
	for began := time.Now(); ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		_, volumeErr := b.api.VolumeInspect(ctx, name)
		filler, fillerErr := b.api.ContainerInspect(ctx, name)
		if fillerErr == nil {
			if created, _ := time.Parse(
				time.RFC3339Nano,
				filler.Created,
			); time.Since(created) < abandonedAfter &&
				time.Since(began) < abandonedAfter {
				continue
			}
		} else if volumeErr == nil {
			b.volumes[from.Architecture] = name
			return name, nil
		} else if _, err := b.api.ContainerCreate(
			ctx,
			&container.Config{
				Image:      from.ID,
				Entrypoint: []string{"never-started"},
				Labels:     map[string]string{"glovebox.filler": ""},
			},
			&container.HostConfig{
				NetworkMode: "none",
				Mounts:      []mount.Mount{{Type: mount.TypeVolume, Source: name, Target: guestFolder}},
			},
			nil,
			nil,
			name,
		); err != nil {
			if strings.Contains(err.Error(), "already in use") {
				continue
			}
			return "", err
		}
		if err := b.api.CopyToContainer(
			ctx,
			name,
			guestFolder,
			archiveOf("guest", 0o555, program),
			container.CopyToContainerOptions{},
		); err != nil {
			return "", fmt.Errorf("copying the guest to its volume: %w", err)
		}
		b.remove(name)
	}
	return "", ctx.Err()
}
