"""A dictionary of bytes that is kept on disk."""

from collections import ChainMap
from collections.abc import Iterator, MutableMapping
from pathlib import Path

from relayforest.files import make_private_folder, sync_folder, write_whole


class FolderShelf(MutableMapping[str, bytes]):
    """One file for each key, which only its owner can read. The first write makes the folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __getitem__(self, name: str) -> bytes:
        try:
            return (self._folder / name).read_bytes()
        except FileNotFoundError:
            raise KeyError(name) from None

    def __setitem__(self, name: str, content: bytes) -> None:
        make_private_folder(self._folder)
        write_whole(self._folder / name, content, 0o600)
        sync_folder(self._folder)

    def __delitem__(self, name: str) -> None:
        (self._folder / name).unlink()

    def __iter__(self) -> Iterator[str]:
        return (path.name for path in self._folder.glob("[!.]*"))  # an unfinished file's name begins with a dot

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Copies(ChainMap[str, bytes]):
    """Reads the union of several shelves, and writes to all of them."""

    def __setitem__(self, name: str, content: bytes) -> None:
        for shelf in self.maps:
            shelf[name] = content
