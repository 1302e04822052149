//go:build !unix

package install

import (
	"io/fs"
	"os"
)

// copyOwner does nothing where a new file inherits its folder's access list.
func copyOwner(*os.File, fs.FileInfo) {}
