"""A SHA-256 trailer for saved fits. HDF5 ignores bytes after the end of its data, so other readers are unaffected.

The digest covers the file's bytes, not its decoded content. Damage is therefore detected before HDF5 parses the file,
and the digest does not depend on how a later xarray decodes it.
"""

from hashlib import sha256

TRAILER_PREFIX = b"\nslopewise sha256 "
TRAILER_SIZE = len(TRAILER_PREFIX) + 2 * sha256().digest_size


def compute_trailer(content: bytes | memoryview) -> bytes:
    return TRAILER_PREFIX + sha256(content).hexdigest().encode()


def has_trailer(content: bytes) -> bool:
    return content[-TRAILER_SIZE:].startswith(TRAILER_PREFIX)


def is_trailer_valid(content: bytes) -> bool:
    return content[-TRAILER_SIZE:] == compute_trailer(memoryview(content)[:-TRAILER_SIZE])
