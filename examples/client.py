"""Just enough of an MCP client to drive `glovebox serve` over stdio."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Result:
    """A tool's status, and the text that a model would read."""

    status: str
    text: str

    def check(self) -> str:
        """Return the text of a call that had to succeed."""
        if self.status != "ok":
            raise RuntimeError(self.text)
        return self.text


class Client:
    """A connection to a server whose config is in `folder`."""

    def __init__(self, server: "subprocess.Popen[str]", folder: Path) -> None:
        assert server.stdin and server.stdout
        self.folder = folder
        self._requests, self._replies, self._last_id = server.stdin, server.stdout, 0
        self._request(
            "initialize",
            protocolVersion="2025-11-25",
            capabilities={},
            clientInfo={"name": "example", "version": "1"},
        )
        self._send(method="notifications/initialized")

    def call(self, tool: str, **arguments: object) -> Result:
        """Call a tool. A refusal is a result, not an exception."""
        result = self._request("tools/call", name=tool, arguments=arguments)
        return Result(result["structuredContent"]["status"], result["content"][0]["text"])

    def _send(self, **message: object) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self._requests, flush=True)

    def _request(self, method: str, **params: object) -> dict[str, Any]:
        self._last_id += 1
        self._send(id=self._last_id, method=method, params=params)
        for line in self._replies:
            reply = json.loads(line)
            if "error" in reply:
                raise RuntimeError(reply["error"]["message"])
            if reply.get("id") == self._last_id:
                return dict(reply["result"])
        raise RuntimeError("the server ended; `glovebox doctor` may say why")


@contextmanager
def serve(example: str) -> Iterator[Client]:
    """Start a server on a temporary copy of an example's folder."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / example
        shutil.copytree(Path(__file__).parent / example, folder)
        command = ["glovebox", "serve", "--config", str(folder / "config.yaml")]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
        ) as server:
            yield Client(server, folder)
