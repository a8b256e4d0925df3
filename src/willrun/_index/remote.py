"""A wheel that is read in pieces from its server, and downloaded only once that would be cheaper."""

import re
from collections.abc import Callable

from willrun._index.files import Wheel
from willrun._index.network import Network
from willrun._index.problems import IndexProblem
from willrun._model.errors import UnreadableError
from willrun._tree import Blob, HostTree

_BLOCK = 128 << 10
_MAX_REQUESTS = 10


class RemoteBlob(Blob):
    """A wheel that is read by HTTP range requests. After a few of them, it is downloaded whole."""

    def __init__(self, network: Network, wheel: Wheel, fetch: Callable[[], str]) -> None:
        self._network, self._url, self._fetch = network, wheel.url, fetch
        self._blocks: dict[int, bytes] = {}
        self._requests = 0
        self._whole: Blob | None = None
        self._failure: IndexProblem | None = None
        self.path = f"/{wheel.sha256}/{wheel.filename}"
        self.size = wheel.size or 0
        if not self.size and not self._request(0, 0):
            self._download()

    def _download(self) -> Blob:
        self._whole = HostTree().open(self._fetch())
        self.size = self._whole.size
        return self._whole

    def _request(self, first: int, last: int) -> bool:
        """Get these blocks. False if the server does not serve ranges."""
        self._requests += 1
        start, end = first * _BLOCK, (last + 1) * _BLOCK
        end = min(end, self.size or end)
        headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        with self._network.get(self._url, headers) as reply:
            span = re.fullmatch(rf"bytes {start}-\d+/(\d+)", reply.headers.get("Content-Range", ""))
            if reply.status_code != 206 or not span:
                return False
            self.size, data = int(span[1]), reply.content
        if len(data) != min(end, self.size) - start:
            return False
        for block in range(first, last + 1):
            self._blocks[block] = data[(block - first) * _BLOCK : (block - first + 1) * _BLOCK]
        return True

    def _read(self, offset: int, length: int) -> bytes:
        if self._whole:
            return self._whole.read(offset, length)
        length = min(length, self.size - offset)
        if offset < 0 or length <= 0:
            return b""
        blocks = range(offset // _BLOCK, (offset + length - 1) // _BLOCK + 1)
        missing = [block for block in blocks if block not in self._blocks]
        if missing and not (self._requests < _MAX_REQUESTS and self._request(missing[0], missing[-1])):
            return self._download().read(offset, length)
        return b"".join(self._blocks[block] for block in blocks)[offset % _BLOCK :][:length]

    def read(self, offset: int, length: int) -> bytes:
        if self._failure is None:
            try:
                return self._read(offset, length)
            except IndexProblem as problem:
                self._failure = problem
        raise UnreadableError(self.path, str(self._failure))

    def raise_failure(self) -> None:
        """Readers of files go on when one cannot be read. This tells a failed download from a damaged file."""
        if self._failure:
            raise self._failure

    def close(self) -> None:
        if self._whole:
            self._whole.close()
