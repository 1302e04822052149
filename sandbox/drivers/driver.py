"""Runs each call's Python in one lasting namespace. The guest's interpreter.go describes the protocol.

Every fresh sandbox pays for this file's start, so it imports only what Python has loaded anyway.
"""
import _ast
import _signal  # type: ignore[import-not-found]
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, ModuleType
    from typing import Any, Iterator, Optional

CHANNEL = 3
AWAIT_ALLOWED = 0x2000
IS_COROUTINE = 0x80
SUPPORT = os.path.dirname(__file__)
PACKAGES = "%s/.local/lib/python%d.%d/site-packages" % (os.environ["HOME"], *sys.version_info[:2])
DISPLAYED = ("matplotlib.pyplot", "PIL.Image", "pandas")

driver = sys.modules["__main__"]
sources: "dict[str, str]" = {}
running = False
helpers: "dict[str, Any]" = {}


def display_helpers() -> "dict[str, Any]":
    if not helpers:
        path = SUPPORT + "/display.py"
        with open(path, encoding="utf-8") as file:
            exec(compile(file.read(), path, "exec"), helpers)
    return helpers


class ImportWatcher:
    """Adapts the libraries that draw, when user code imports them."""

    @staticmethod
    def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        return display_helpers()["adapting_spec"](name, path) if name in DISPLAYED else None


def requests() -> "Iterator[bytes]":
    while True:
        parts = [os.read(CHANNEL, 1 << 16)]
        while parts[-1] and not parts[-1].endswith(b"\0"):
            parts.append(os.read(CHANNEL, 1 << 16))
        if not parts[-1]:
            return
        yield b"".join(parts)[:-1]


def interrupt(number: int, frame: object) -> None:
    if running:
        raise KeyboardInterrupt


def remember_sources() -> None:
    linecache = sys.modules.get("linecache")
    while linecache and sources:
        name, source = sources.popitem()
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)


def forget_listings() -> None:
    """A folder's time is too coarse to show a module that was written just after the last import."""
    for path in [path for path in list(sys.path_importer_cache) if str(path).startswith("/workspace")]:
        sys.path_importer_cache.pop(path, None)


def evaluate(code: "CodeType", namespace: "dict[str, Any]") -> object:
    value = eval(code, namespace)
    return display_helpers()["wait_for"](value) if code.co_flags & IS_COROUTINE else value


def execute(source: str, name: str, namespace: "dict[str, Any]") -> None:
    tree: "Any" = compile(source, name, "exec", _ast.PyCF_ONLY_AST | AWAIT_ALLOWED, True)
    last = None
    if tree.body and isinstance(tree.body[-1], _ast.Expr) and not source.rstrip().endswith(";"):
        last = compile(_ast.Expression(tree.body.pop().value), name, "eval", AWAIT_ALLOWED, True)
    if tree.body:
        evaluate(compile(tree, name, "exec", AWAIT_ALLOWED, True), namespace)
    value = evaluate(last, namespace) if last else None
    if value is not None:
        namespace["_"] = value
        if helpers:
            helpers["display"](value)
        else:
            print(repr(value))


def report(error: BaseException) -> int:
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return (error.code or 0) & 0xFF
        print(error.code, file=sys.stderr)
        return 1
    show = display_helpers()["show_error"]
    __import__("linecache")
    remember_sources()
    show(error, SUPPORT)
    return 1


def find_packages() -> None:
    """The workspace's home arrives after Python has started, so what pip put there is looked at again."""
    sys.path_importer_cache.pop(PACKAGES, None)
    try:
        if any(name.endswith(".pth") for name in os.listdir(PACKAGES)):
            __import__("site").addsitedir(PACKAGES)
    except OSError:
        pass


def prepare() -> "ModuleType":
    os.set_inheritable(CHANNEL, False)
    _signal.signal(_signal.SIGINT, interrupt)
    sys.argv, sys.path[0] = [""], ""
    # pip installs here, and Python would pass over a folder that is missing at its start.
    try:
        os.makedirs(PACKAGES, exist_ok=True)
    except OSError:
        pass  # on a full disk, Python must still be there to free some
    if PACKAGES not in sys.path:
        sys.path.insert(next((i for i, entry in enumerate(sys.path) if entry.endswith("-packages")), len(sys.path)), PACKAGES)
    sys.meta_path.insert(0, ImportWatcher)
    main = sys.modules["__main__"] = type(sys)("__main__")
    setattr(sys.modules["builtins"], "display", lambda value: display_helpers()["display"](value))
    # The compiler's first use is slow, and is better spent while the sandbox waits in the pool.
    execute("None", "<start>", {})
    return main


def serve() -> None:
    global running
    main, pid = prepare(), os.getpid()
    stdin, nothing = os.dup(0), os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    previous: "Optional[bytes]" = b"0"
    os.write(CHANNEL, b"X0\n")
    for count, request in enumerate(requests(), 1):
        if b"1" in (previous, request[:1]) or sys.stdin is None or sys.stdin.closed:
            os.dup2(stdin if request[:1] == b"1" else nothing, 0)
            sys.stdin = open(0, encoding="utf-8", closefd=False)
        previous, name, status = request[:1], "<call %d>" % count, 0
        source = sources[name] = request[1:].decode("utf-8", "replace")
        remember_sources()
        forget_listings()
        if count == 1:
            find_packages()
        try:
            try:
                running = True
                execute(source, name, main.__dict__)
                if helpers:
                    helpers["take_figures"]()
            finally:
                running = False
        except BaseException as error:
            status = report(error)
            if helpers:
                helpers["drop_figures"]()
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except Exception:
                pass
        if os.getpid() != pid:
            os._exit(status)
        reply = (helpers["take_images"]() if helpers else b"") + b"X%d\n" % status
        while reply:
            reply = reply[os.write(CHANNEL, reply):]


serve()
