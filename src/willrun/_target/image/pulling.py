"""One platform of an image in a registry, shown as an OCI layout. A blob is downloaded when it is first opened."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from willrun._index.cache import DownloadCache
from willrun._model.documents import parse_json
from willrun._model.errors import UnreadableError
from willrun._model.options import LARGE_WHEEL, Options, megabytes
from willrun._target.image.manifests import (
    MAX_DOCUMENT,
    MAX_INDEX_DEPTH,
    Part,
    choose_entry,
    is_file_system,
    mapping,
    part_of,
)
from willrun._target.image.references import parse_reference
from willrun._target.image.registry import Registry
from willrun._target.system import host_path
from willrun._tree import Blob, BytesBlob, HostTree, Kind, Stat, Tree
from willrun._tree.host import describe_error

_CACHED_NAME = "blob"


class ImageNotDownloaded(Exception):
    """The layers are large, and the user wants no large download."""


def _digest(part: Part) -> tuple[str, str]:
    """The algorithm and the hexadecimal value."""
    _, _, algorithm, value = part.path.split("/")
    return algorithm, value


class PulledLayout(Tree):
    """The files that an OCI archive of the image would hold. Each is verified against its digest."""

    def __init__(self, spec: str, arch: str | None, options: Options, progress: Callable[[str], None]) -> None:
        super().__init__()
        reference = parse_reference(spec)
        self._label, self._gate, self._progress = spec, options.downloads, progress
        self._cache = DownloadCache(options.variables)
        self._registry = Registry(reference, spec, options.variables)
        self._documents: dict[str, bytes] = {}
        self._is_allowed = False
        try:
            manifest = self._manifest(reference.container.digest, arch)
            self._config, *self._layers = self._parts(manifest)
        except BaseException:
            self.close()
            raise
        self._blobs = {part.path: part for part in (self._config, *self._layers)}

    def _manifest(self, digest: str | None, arch: str | None) -> dict[str, Any]:
        """Follow indexes to the manifest for a processor, and list that one in `index.json`."""
        for _ in range(MAX_INDEX_DEPTH):
            data = self._document(self._registry.manifest(digest))
            algorithm = digest.partition(":")[0] if digest else "sha256"
            real = f"{algorithm}:{hashlib.new(algorithm, data).hexdigest()}"
            if digest not in (None, real):
                raise self._registry.error("the manifest is damaged: it does not match its digest")
            try:
                document = mapping(parse_json(data.decode()))
            except ValueError:
                raise self._registry.error("the registry's answer is no manifest") from None
            if "manifests" not in document:
                self._documents[part_of({"digest": real}, self._label).path] = data
                self._documents["/index.json"] = json.dumps({"manifests": [{"digest": real}]}).encode()
                return document
            if (entry := choose_entry(document["manifests"], arch)) is None:
                raise self._registry.error("its index lists no image")
            digest = ":".join(_digest(part_of(entry, self._label)))
        raise self._registry.error(f"indexes are nested past the limit of {MAX_INDEX_DEPTH} levels")

    def _document(self, pieces: Iterable[bytes]) -> bytes:
        data = b""
        for piece in pieces:
            data += piece
            if len(data) > MAX_DOCUMENT:
                raise self._registry.error(f"the manifest is past the limit of {MAX_DOCUMENT >> 20} MB")
        return data

    def _parts(self, manifest: dict[str, Any]) -> list[Part]:
        if manifest.get("schemaVersion") == 1:
            raise self._registry.error("its manifest has Docker's retired schema 1; convert it with `skopeo copy`")
        config, listed = mapping(manifest.get("config")), manifest.get("layers") or []
        if not (config and isinstance(listed, list) and is_file_system(config, list(map(mapping, listed)))):
            raise self._registry.error("not a container image, but another kind of artifact")
        parts = [part_of(mapping(each), self._label) for each in (config, *listed)]
        if any(part.size is None or part.size < 0 for part in parts) or (parts[0].size or 0) > MAX_DOCUMENT:
            raise self._registry.error("an entry of its manifest has no valid size")
        return parts

    def entries(self, directory: str) -> Mapping[str, Kind]:
        return {}

    def link_target(self, path: str) -> str | None:
        return None

    def stat(self, path: str) -> Stat | None:
        if path in self._documents:
            return Stat(Kind.FILE, len(self._documents[path]), (path,))
        return Stat(Kind.FILE, self._blobs[path].size or 0, (path,)) if path in self._blobs else None

    def open(self, path: str) -> Blob:
        if path in self._documents:
            return BytesBlob(path, self._documents[path])
        if (part := self._blobs.get(path)) is None:
            raise UnreadableError(path, "its manifest does not list this")
        if part is not self._config and not self._is_allowed:
            self._ask_for_layers()
        blob = HostTree().open(host_path(str(self._sound_copy(part) or self._download(part))))
        blob.path = path
        return blob

    def _cached(self, part: Part) -> Path | None:
        return self._cache.find(_digest(part)[1][:64], _CACHED_NAME)

    def _sound_copy(self, part: Part) -> Path | None:
        algorithm, value = _digest(part)
        if path := self._cached(part):
            with suppress(OSError), path.open("rb") as file:
                return path if hashlib.file_digest(file, algorithm).hexdigest() == value else None
        return None

    def _ask_for_layers(self) -> None:
        """All layers are needed, so the user is asked before the first."""
        size = sum(part.size or 0 for part in set(self._layers) if not self._cached(part))
        if size > LARGE_WHEEL:
            self._gate.expect(size)
            if self._gate.quick:
                raise ImageNotDownloaded(f"its layers were not downloaded ({megabytes(size)})")
        self._is_allowed = True

    def _download(self, part: Part) -> Path:
        (algorithm, value), size = _digest(part), part.size or 0
        what = "the configuration" if part is self._config else f"layer {value[:12]}"
        if not self._gate.allows(f"{what} of {self._label}", size):
            raise ImageNotDownloaded(f"its {what.removeprefix('the ')} was not downloaded ({megabytes(size)})")
        hasher, received = hashlib.new(algorithm), 0
        try:
            with self._cache.writing(value[:64], _CACHED_NAME) as file:
                os.chmod(file.name, 0o600)  # A private image may hold secrets.
                for piece in self._registry.blob(f"{algorithm}:{value}", what):
                    received += len(piece)
                    if received > size:
                        raise self._registry.error(f"{what} is damaged: it has more than its {size:,} bytes")
                    self._progress(f"{what} ({megabytes(received)} of {megabytes(size)})")
                    hasher.update(piece)
                    file.write(piece)
                if received < size:
                    raise self._registry.error(f"{what} is cut short: it has {received:,} of {size:,} bytes")
                if hasher.hexdigest() != value:
                    raise self._registry.error(f"{what} is damaged: it does not match its digest")
        except OSError as error:
            reason = (
                f"{what} could not be stored ({describe_error(error)}); set WILLRUN_CACHE_DIR to a folder with room"
            )
            raise self._registry.error(reason) from None
        if (path := self._cached(part)) is None:
            raise self._registry.error(f"{what} was removed from the cache while it was in use")
        return path

    def close(self) -> None:
        self._registry.close()
        self._cache.trim()
