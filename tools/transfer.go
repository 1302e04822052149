package tools

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

func uploadFile(cfg *config.Config) *Tool {
	return &Tool{
		Name:        "upload_file",
		Route:       true,
		Description: "PUT /files/PATH stores the body in the sandbox, up to " + cfg.HTTP.MaxUpload.String() + ".",
		Params:      []Param{pathParam("The file.")},
		Run: func(ctx context.Context, c *Call) (*Result, error) {
			reply, err := c.Workspace.Do(ctx, wire.OpWrite, wire.File{Path: c.Args.Text("path")}, c.Upload, nil)
			return written(c.Args.Text("path"), reply), err
		},
	}
}

func downloadFile(cfg *config.Config) *Tool {
	return &Tool{
		Name:        "download_file",
		Route:       true,
		Description: "GET /files/PATH gives a file, which is scanned and judged as an export.",
		Params:      []Param{pathParam("The file.")},
		Run: func(ctx context.Context, c *Call) (*Result, error) {
			path := c.Args.Text("path")
			room, err := c.Workspace.Room(ctx)
			if err != nil {
				return nil, err
			}
			staged, err := c.stage(ctx, []string{path}, "", min(room, int64(cfg.HTTP.MaxUpload)))
			if err != nil {
				return nil, err
			}
			defer staged.discard()
			if len(staged.files) != 1 || staged.files[0].Path != path {
				return nil, &Error{Failed, path + " is a folder; pack it in one archive"}
			}
			staged.files[0].Destination = ""
			if err := c.Decider.Decide(ctx, Event{On: "export", Files: staged.files}); err != nil {
				return nil, err
			}
			file, err := os.Open(filepath.Join(staged.dir, "0"))
			if err != nil {
				return nil, err
			}
			defer file.Close()
			return ok(fmt.Sprintf("sent %d bytes of %s", staged.files[0].Size, path)), c.Download(file, staged.files[0].Size)
		},
	}
}
