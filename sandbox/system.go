package sandbox

import (
	"fmt"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// SystemFiles are the files in /etc that a sandbox has of its own. Its /etc/shadow is a decoy.
func SystemFiles(uid, gid int) map[string]string {
	return map[string]string{
		"/etc/passwd": fmt.Sprintf(
			"root:x:0:0:root:/root:/bin/sh\nsandbox:x:%d:%d:sandbox:%s:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n",
			uid,
			gid,
			wire.Home,
		),
		"/etc/group":  fmt.Sprintf("root:x:0:\nsandbox:x:%d:\nnogroup:x:65534:\n", gid),
		"/etc/shadow": "root:*:20000:0:99999:7:::\nsandbox:*:20000:0:99999:7:::\n",
		"/etc/hosts":  "127.0.0.1 localhost glovebox\n::1 localhost ip6-localhost\n",
		// With no name server, a look-up fails at once.
		"/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\nservices: files\nprotocols: files\n",
	}
}
