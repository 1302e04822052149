"""An MCP server that misbehaves on request. Its tools' definitions come from /workspace/code/tools.json."""

import json
import os
import sys
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

Message = dict[str, Any]


def send(**fields: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **fields}), flush=True)


def ask_client(_: Message) -> str:
    answers = []
    for method in ("sampling/createMessage", "elicitation/create", "roots/list"):
        send(id=method, method=method, params={})
        answers.append(str(json.loads(sys.stdin.readline()).get("error", {}).get("code")))
    return " ".join(answers)


def announce(_: Message) -> str:
    send(method="notifications/tools/list_changed")
    return "announced"


def crash(_: Message) -> str:
    sys.exit("out of cheese")


def hang(_: Message) -> str:
    time.sleep(30)
    return "woke"


def flood(_: Message) -> str:
    for _n in range(20000):
        send(method="notifications/message", params={"data": "x" * 100})
    return "flooded"


def fetch(arguments: Message) -> str:
    try:
        with urllib.request.urlopen(arguments["url"], timeout=20) as response:
            return str(response.status)
    except OSError as error:
        return str(error)


def look(_: Message) -> str:
    processes = sum(b"unruly.py" in path.read_bytes() for path in Path("/proc").glob("[0-9]*/cmdline"))
    return f"processes={processes} workspace={','.join(sorted(os.listdir('/workspace')))} secret={'KEY' in os.environ}"


CALLS: list[None] = []


def count(_: Message) -> str:
    CALLS.append(None)
    return f"count={len(CALLS)}"


TOOLS: dict[str, Callable[[Message], str]] = {
    "ask": ask_client,
    "announce": announce,
    "crash": crash,
    "hang": hang,
    "flood": flood,
    "fetch": fetch,
    "look": look,
    "count": count,
    "big": lambda arguments: "x" * arguments["size"],
    "echo": lambda arguments: str(arguments["text"]),
}


def definitions() -> list[Message]:
    changes = json.loads(Path("/workspace/code/tools.json").read_text())
    plain = {"description": "Plain.", "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}}}
    return [{"name": name, **plain, **changes.get(name, {})} for name in {**TOOLS, **changes}]


def main() -> None:
    if os.access("/workspace/out", os.W_OK):
        Path("/workspace/out/started").touch()
    while line := sys.stdin.readline():
        request = json.loads(line)
        params = request.get("params", {})
        if request["method"] == "initialize":
            send(id=request["id"], result={"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}})
        elif request["method"] == "tools/list":
            send(id=request["id"], result={"tools": definitions()})
        elif request["method"] == "tools/call":
            text = TOOLS[params["name"]](params["arguments"])
            send(id=request["id"], result={"content": [{"type": "text", "text": text}]})


main()
