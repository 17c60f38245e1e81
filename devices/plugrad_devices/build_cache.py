"""Built kernels on disk, for each user. An entry is checked when read, and never half written."""

import hashlib
import os
import platform
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

_DIGEST = hashlib.sha256().digest_size


def directory() -> Path:
    """Where the entries are: `PLUGRAD_CACHE_DIR`, or else the user's cache folder."""
    if chosen := os.environ.get("PLUGRAD_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("plugrad", appauthor=False)


@cache
def processor() -> str:
    """The processor and its instructions, for keys: machines may share a home folder."""
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith(("flags", "Features")):
                return line
    return f"{platform.machine()} {platform.processor()}"


class Entry:
    """The place of one build. `key` is all that it depends on: source, compiler and processor."""

    def __init__(self, kind: str, *key: str) -> None:
        self._name = hashlib.sha256(repr(key).encode()).hexdigest()
        self.path = directory() / kind / self._name

    def _checksum(self, content: bytes) -> bytes:
        return hashlib.sha256(self._name.encode() + content).digest()

    def read(self) -> bytes | None:
        """What was written, or None if the entry is missing or damaged."""
        try:
            stored = self.path.read_bytes()
        except OSError:
            return None
        content = stored[_DIGEST:]
        return content if stored[:_DIGEST] == self._checksum(content) else None

    def write(self, content: bytes) -> None:
        """Keep `content` if that is possible. A cache that cannot be written only costs time."""
        with suppress(OSError):
            # Entries are code that will be run, so they are the user's alone.
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            handle, draft = tempfile.mkstemp(dir=self.path.parent, suffix=".part")
            try:
                with os.fdopen(handle, "wb") as file:
                    file.write(self._checksum(content) + content)
                os.replace(draft, self.path)
            finally:
                Path(draft).unlink(missing_ok=True)
