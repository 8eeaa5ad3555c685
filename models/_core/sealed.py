"""Cache files that carry a checksum of their key and contents. A damaged one counts as absent."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

SEAL_BYTES = 32


@dataclass(frozen=True)
class SealedFiles:
    """Bytes by key, in files whose names start with `prefix`. A file of another `edition` is
    replaced. A folder that cannot be written to, or a full disk, only means that less is kept."""

    folder: Path
    prefix: str = ""
    edition: str = ""

    def get(self, key: str) -> bytes | None:
        with suppress(OSError), self._file(key).open("rb") as file:
            seal, value = file.read(SEAL_BYTES), file.read()
            return value if seal == self._seal(key, value) else None
        return None

    def put(self, key: str, value: bytes) -> None:
        draft = self.folder / f"{uuid4().hex}.part"  # other processes may be writing the same key
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(self._seal(key, value) + value)
                draft.replace(self._file(key))
            finally:
                draft.unlink(missing_ok=True)

    def _file(self, key: str) -> Path:
        return self.folder / f"{self.prefix}{hashlib.sha256(key.encode()).hexdigest()[:32]}.sealed"

    def _seal(self, key: str, value: bytes) -> bytes:
        return hashlib.sha256(repr((self.edition, key)).encode() + value).digest()
