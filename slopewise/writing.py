"""Files that are written whole or not at all."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

FIT_SUFFIXES = (".nc", ".nc4", ".netcdf")
REPORT_SUFFIXES = (".html", ".htm", ".md", ".tex")


def check_output(path: Path, suffixes: Iterable[str], inputs: Iterable[str | os.PathLike[str]] = ()) -> None:
    if path.exists() and any(os.path.exists(each) and path.samefile(each) for each in inputs):
        raise ValueError(f"Can't write {path}: it is an input, and would be overwritten. Give another name.")
    if path.suffix.lower() not in (suffixes := list(suffixes)):
        raise ValueError(f"Can't write {path}: its name must end in one of {', '.join(suffixes)}.")
    if not path.parent.is_dir():
        raise ValueError(f"Can't write {path}: there is no folder {path.parent}.")
    if path.exists() and not path.is_file():
        raise ValueError(f"Can't write {path}: it is not a file.")
    if not all(os.access(each, os.W_OK) for each in (path.resolve().parent, path) if each.exists()):
        raise ValueError(f"Can't write {path}: there is no permission to.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft beside the path, which takes its place if all goes well. Until then any earlier file is untouched."""
    target = path.resolve()
    with TemporaryDirectory(prefix=".slopewise-", dir=target.parent) as folder:
        yield (draft := Path(folder, path.name))
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
