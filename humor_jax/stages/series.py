"""Training many recipes one after another in one process, as a sweep does."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Self

from humor_jax.config.schema import Recipe
from humor_jax.data.sources import DEFAULT, Data, Source, Tree
from humor_jax.files import PathLike, is_settled
from humor_jax.stages.recipe import source_of, train_unconcluded
from humor_jax.stages.run import Summary


class Series:
    """Each recipe starts while the one before is saved, and reuses its rows if they are unchanged.

    Leaving the `with` block waits for the last one to be saved.
    """

    def __init__(self) -> None:
        self._saver = ThreadPoolExecutor(1, "conclude")
        self._saving: list[Future[Summary]] = []
        self._kept: tuple[object, Source] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._saver.shutdown()

    def train(self, recipe: Recipe, data: "Data | None", out: PathLike) -> Future[Summary]:
        """Return once the devices are free. The future has the summary, or what saving raised."""
        conclude = train_unconcluded(recipe, self.source_of(recipe, data), out)
        wait(self._saving)  # A slow disk holds training up, so copies of weights do not pile up.
        self._saving = [self._saver.submit(conclude)]
        return self._saving[0]

    def source_of(self, recipe: Recipe, data: "Data | None") -> Source:
        """A source remembers what it has parsed, so the last one serves while its files stay."""
        source = source_of(recipe, data)
        stamp = _stamp(source)
        if stamp is None or self._kept is None or self._kept[0] != stamp:
            self._kept = stamp, source
        return self._kept[1].read_as(source.data)


def _stamp(source: Source) -> object:
    """What changes whenever the source's files do; or None, if nothing surely would."""
    path = Path(source.name)
    if not path.is_absolute():  # The download never changes, and frames may at any time.
        return DEFAULT if source.name == DEFAULT else None
    names = source.members() if isinstance(source, Tree) and path.is_dir() else [""]
    stats = {file: file.stat() for name in names if (file := path / name).is_file()}
    if not all(map(is_settled, stats.values())):
        return None
    return {file: (stat.st_ino, stat.st_size, stat.st_ctime_ns) for file, stat in stats.items()}
