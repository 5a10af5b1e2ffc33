"""The command line. Only a command that runs loads more than the standard library, so `--help` is quick."""

import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from slopewise.cli.parser import make_parser
from slopewise.cli.wording import in_flags

BAD_INPUT, INTERRUPTED, CLOSED_PIPE = 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and give its exit status."""
    flags = make_parser().parse_args(argv)
    try:
        from slopewise.cli import commands

        return getattr(commands, flags.command)(flags)
    except BrokenPipeError:
        return CLOSED_PIPE
    except (ValueError, OSError) as error:
        print(f"slopewise: {in_flags(str(error))}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED


def run() -> None:
    """`main` as a process of its own, whose global settings are ours to choose."""
    from slopewise.cli.cache import keep_compiled_programs

    keep_compiled_programs()
    # Loading JAX makes millions of objects that all stay. Looking for garbage among them takes a tenth of a small fit.
    gc.set_threshold(1_000_000)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    status = main()
    with suppress(BrokenPipeError):
        sys.stdout.flush()
    # Every file is closed by now. An orderly exit would wait for any threads after Ctrl-C, and take JAX apart.
    os._exit(status)
