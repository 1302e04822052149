//go:build linux

package guest

import (
	"io"

	"github.com/glovebox-mcp/glovebox/guest/files"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// load fills a copied mount, and keeps that out of the record of opened files. Once code has run, its opens
// can't be told from these, and all are kept.
func (g *guest) load(request *wire.File, archive io.Reader) error {
	err := files.Load(request, archive)
	g.mu.Lock()
	unused := g.started == 0
	g.mu.Unlock()
	if o := &g.observer; unused {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.collect()
		o.strays = effects{}
	}
	return err
}
