"""Bytes for Arrow's readers."""

from typing import Any

import pyarrow as pa


def reader_of(content: bytes, start: int = 0) -> Any:
    """Of a copy in Arrow's memory. If one of its threads lets go of Python's bytes at exit, the process aborts."""
    copy = pa.allocate_buffer(len(content) - start)
    pa.FixedSizeBufferWriter(copy).write(memoryview(content)[start:])
    return pa.BufferReader(copy)
