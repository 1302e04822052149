"""Shows figures, images, tables and errors. The driver loads it when one first turns up."""
import binascii
import io
import sys
from typing import Any, Optional

MOST_IMAGES = 8
LONGEST_SIDE = 2000
CJK_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "IPAexGothic", "WenQuanYi Zen Hei", "Droid Sans Fallback")

images: "list[bytes]" = []
loop: Any = None


def keep(png: io.BytesIO) -> None:
    if len(images) < MOST_IMAGES:
        images.append(png.getvalue())
    else:
        print("[only the first %d images of a call are returned]" % MOST_IMAGES, file=sys.stderr)


def keep_figure(figure: Any) -> None:
    png = io.BytesIO()
    figure.savefig(png, format="png", bbox_inches="tight", dpi=min(figure.dpi, LONGEST_SIDE / max(figure.get_size_inches())))
    keep(png)


def keep_picture(picture: Any, *_: object, **__: object) -> None:
    png = io.BytesIO()
    picture = picture.convert("RGBA" if picture.mode in ("RGBA", "LA", "P") else "RGB")
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    picture.save(png, "PNG")
    keep(png)


def take_figures(*_: object, **__: object) -> None:
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot:
        try:
            for number in pyplot.get_fignums():
                keep_figure(pyplot.figure(number))
        finally:
            pyplot.close("all")


def drop_figures() -> None:
    """Closes what a failed call left half drawn, which the next one would draw over."""
    if hasattr(sys.modules.get("matplotlib.pyplot"), "close"):
        sys.modules["matplotlib.pyplot"].close("all")


def take_images() -> bytes:
    lines = b"".join(b"I" + binascii.b2a_base64(image) for image in images)
    images.clear()
    return lines


def display(value: Any) -> None:
    pictures, figures = sys.modules.get("PIL.Image"), sys.modules.get("matplotlib.figure")
    if pictures and isinstance(value, pictures.Image):
        keep_picture(value)
    elif figures and isinstance(value, figures.Figure):
        keep_figure(value)
        if "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close(value)
    else:
        print(repr(value))


def adapt(module: Any) -> None:
    if module.__name__ == "PIL.Image":
        module.Image.show = keep_picture
    elif module.__name__ == "pandas":
        for option, value in (("width", 200), ("max_columns", 40), ("max_colwidth", 60)):
            module.set_option("display." + option, value)
    else:
        module.show = take_figures
        installed = {font.name for font in sys.modules["matplotlib.font_manager"].fontManager.ttflist}
        module.rcParams["font.family"] = ["DejaVu Sans"] + [name for name in CJK_FONTS if name in installed][:1]


def adapting_spec(name: str, path: Any) -> Any:
    import importlib.machinery
    import logging

    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)
    spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
    if spec and spec.loader:
        execute = spec.loader.exec_module

        def execute_and_adapt(module: Any) -> None:
            execute(module)
            adapt(module)

        spec.loader.exec_module = execute_and_adapt
    return spec


def wait_for(coroutine: Any) -> object:
    """Runs code that awaits at its top level, on a loop that lasts between calls."""
    import asyncio

    global loop
    loop = loop or asyncio.new_event_loop()
    return loop.run_until_complete(coroutine)


def show_error(error: BaseException, ours: str) -> None:
    import traceback

    summary = traceback.TracebackException.from_exception(error)
    link: Optional[traceback.TracebackException] = summary
    while link:
        frames = [frame for frame in link.stack if not frame.filename.startswith(ours)]
        first = next((i for i, frame in enumerate(frames) if frame.filename.startswith("<call ")), 0)
        link.stack[:] = frames[first:]
        link = link.__cause__ or link.__context__
    print("".join(summary.format()), end="", file=sys.stderr)
