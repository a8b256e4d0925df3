"""An image archive or layout folder, opened: its manifests, and a tree for each."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from willrun._model.errors import UnreadableError, WillrunError
from willrun._target.image.manifests import Manifest, ManifestReader, choose_platform
from willrun._tree import Blob, Tree
from willrun._tree.layers import LayerTree
from willrun._tree.tar import EntryBudget
from willrun._tree.tar_spool import Spool

MAX_LAYERS = 500
MAX_IMAGES = 32


def _one_line(words: str) -> str:
    return "".join(char if char.isprintable() else "?" for char in words[:300])


def _has_name(manifest: Manifest, wanted: str) -> bool:
    """Whether an image has this name, which may omit the registry and the tag `latest`."""
    return any(f"/{name}".endswith((f"/{wanted}", f"/{wanted}:latest", f":{wanted}")) for name in manifest.names)


class ImageArchive:
    """An open image archive, or the files of one, named `label` in messages. It closes `source`.

    Closing any of its trees closes the archive.
    """

    def __init__(self, source: Blob | Tree, label: str) -> None:
        self._label = label
        self._open = ExitStack()
        self._open.callback(source.close)
        self._budget, self._spool = EntryBudget(label), Spool()
        self._open.callback(self._spool.close)
        self._layers: dict[tuple[int | str, ...], tuple[Blob, Blob]] = {}
        """Each layer as a plain tar archive, and as it is stored."""
        self._unpacked = False
        with self._closing_on_error():
            self._files = source if isinstance(source, Tree) else self._read_files(source)
        self._reader = ManifestReader(self._files)

    def close(self) -> None:
        self._open.close()

    @contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except UnreadableError as error:
            self.close()
            part = "" if error.path == self._label else f"{_one_line(error.path).lstrip('/')}: "
            raise type(error)(self._label, part + error.reason) from error
        except BaseException:
            self.close()
            raise

    def _read_files(self, blob: Blob) -> Tree:
        plain = self._spool.plain(blob)
        self._unpacked = plain is not blob
        files = LayerTree(self._budget)
        self._budget.foresee([plain])
        files.add(plain, (self._label, *blob.stamp), needs_end=True)
        return files

    def manifests(self, arch: str | None, wanted: str | None) -> list[Manifest]:
        """The images of that name, or all, each for the platform that suits. Their layers are all there."""
        label = self._label
        with self._closing_on_error():
            every = [choose_platform(platforms, arch) for platforms in self._reader.images()]
            if not every:
                raise WillrunError(
                    f"{label}: no manifest.json or index.json in it lists an image; "
                    "make one with `docker save`, or unpack a root file system and name it with --root"
                )
            chosen = [manifest for manifest in every if wanted is None or _has_name(manifest, wanted)]
            if not chosen:
                names = _one_line(", ".join(name for manifest in every for name in manifest.names[:1]))
                raise WillrunError(f"{label}: no image in it is named {wanted}; it has {names or 'no names'}")
            if len(chosen) > MAX_IMAGES:
                raise WillrunError(f"{label}: past the limit of {MAX_IMAGES} images; name one as {label}:NAME")
            for manifest in chosen:
                if manifest.os != "linux":
                    raise WillrunError(f"{label}: an image for {_one_line(manifest.os)}; only Linux ones are read")
                if len(manifest.layers) > MAX_LAYERS:
                    raise UnreadableError(label, f"past the limit of {MAX_LAYERS} layers")
                for layer in manifest.layers:
                    self._reader.require(layer, "layer")
            return chosen

    def tree(self, manifest: Manifest) -> Tree:
        """An image's file system: its layers, one on top of another."""
        tree = LayerTree(self._budget, self.close)
        stamps = []
        with self._closing_on_error():
            for layer in manifest.layers:
                stat = self._files.stat(layer.path)
                stamp = stat.stamp if stat else (layer.path,)
                if stamp not in self._layers:
                    blob = self._open.enter_context(self._files.open(layer.path))
                    self._layers[stamp] = self._spool.plain(blob, nested=self._unpacked), blob
                stamps.append(stamp)
            self._budget.foresee([self._layers[stamp][0] for stamp in stamps])
            for stamp in stamps:
                plain, packed = self._layers[stamp]
                tree.add(plain, stamp, packed=packed)
        return tree

    def label_of(self, manifest: Manifest, number: int) -> str:
        return f"{self._label}:{_one_line(manifest.names[0])}" if manifest.names else f"{self._label} (image {number})"
