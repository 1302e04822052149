package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/docker/docker/api/types/build"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"

	"github.com/glovebox-mcp/glovebox"
	"github.com/glovebox-mcp/glovebox/sandbox"
)

// StandardImage is built from the embedded Dockerfile, and never pulled.
const StandardImage = "glovebox-sandbox"

// Has reports whether the daemon holds an image.
func (d *Daemon) Has(ctx context.Context, name string) bool {
	_, err := d.api.ImageInspect(ctx, name)
	return err == nil
}

// Build makes the standard image. base replaces the Dockerfile's own if it is not empty.
func (d *Daemon) Build(ctx context.Context, base string, progress func(string)) error {
	dockerfile, err := glovebox.Source.ReadFile("deploy/sandbox.Dockerfile")
	if err != nil {
		return err
	}
	options := build.ImageBuildOptions{Tags: []string{StandardImage}, Remove: true, ForceRemove: true}
	if base != "" {
		options.BuildArgs = map[string]*string{"BASE": &base}
	}
	response, err := d.api.ImageBuild(ctx, archiveOf("Dockerfile", 0o644, dockerfile), options)
	if err != nil {
		return err
	}
	return follow(response.Body, progress)
}

// Fetch builds the standard image, or pulls any other.
func (d *Daemon) Fetch(ctx context.Context, name string, progress func(string)) error {
	if strings.TrimSuffix(name, ":latest") == StandardImage {
		return d.Build(ctx, "", progress)
	}
	messages, err := d.api.ImagePull(ctx, name, image.PullOptions{})
	if err != nil {
		return err
	}
	return follow(messages, progress)
}

// Export writes an image's files as a tar archive, and returns its variables. Nothing in it is run.
func (d *Daemon) Export(ctx context.Context, name string, w io.Writer) (env []string, digest string, err error) {
	found, err := d.api.ImageInspect(ctx, name)
	if err != nil {
		return nil, "", err
	}
	created, err := d.api.ContainerCreate(
		ctx,
		&container.Config{Image: found.ID, Entrypoint: []string{"never-started"}},
		nil,
		nil,
		nil,
		"",
	)
	if err != nil {
		return nil, "", err
	}
	defer d.remove(created.ID)
	files, err := d.api.ContainerExport(ctx, created.ID)
	if err != nil {
		return nil, "", err
	}
	defer files.Close()
	_, err = io.Copy(w, files)
	if found.Config != nil {
		env = found.Config.Env
	}
	return env, found.ID, err
}

func archiveOf(name string, mode int64, content []byte) io.Reader {
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	_ = archive.WriteHeader(&tar.Header{Name: name, Mode: mode, Size: int64(len(content))})
	_, _ = archive.Write(content)
	archive.Close()
	return &buffer
}

func follow(messages io.ReadCloser, progress func(string)) error {
	defer messages.Close()
	for decoder := json.NewDecoder(messages); ; {
		var message struct{ Stream, Status, Progress, Error string }
		if err := decoder.Decode(&message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if message.Error != "" {
			return errors.New(message.Error)
		}
		if line := strings.TrimSpace(message.Stream + message.Status + " " + message.Progress); line != "" {
			progress(line)
		}
	}
}

// fetching is a pull or build that goes on between calls.
type fetching struct {
	done chan struct{}
	err  error

	mu     sync.Mutex
	latest string
}

// fetchPatience is how long a call waits for an image before it answers with the progress so far.
const fetchPatience = 5 * time.Second

func (b *backend) image(ctx context.Context, name string) (image.InspectResponse, error) {
	found, err := b.api.ImageInspect(ctx, name)
	if err == nil {
		return found, nil
	}
	if _, pingErr := b.api.Ping(ctx); pingErr != nil {
		return found, &sandbox.Unavailable{
			Reason: "the Docker daemon at " + b.Host() + " does not answer; start it, and call again",
		}
	}
	fresh := &fetching{done: make(chan struct{}), latest: "starting"}
	current, underWay := b.fetches.LoadOrStore(name, fresh)
	f := current.(*fetching)
	if !underWay {
		go func() {
			defer close(f.done)
			f.err = b.Fetch(context.WithoutCancel(ctx), name, func(line string) {
				f.mu.Lock()
				defer f.mu.Unlock()
				f.latest = line
			})
		}()
	}
	select {
	case <-f.done:
		b.fetches.CompareAndDelete(name, f)
		if f.err != nil {
			return found, &sandbox.Unavailable{Reason: fmt.Sprintf("the image %s could not be had: %v", name, f.err)}
		}
		return b.api.ImageInspect(ctx, name)
	case <-ctx.Done():
		return found, ctx.Err()
	case <-time.After(fetchPatience):
		f.mu.Lock()
		defer f.mu.Unlock()
		return found, &sandbox.Unavailable{
			Reason: fmt.Sprintf("the image %s is still being fetched (%.200s); call again shortly", name, f.latest),
		}
	}
}
