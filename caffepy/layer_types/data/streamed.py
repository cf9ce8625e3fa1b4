"""What the layers that read from a `Feed` share."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from caffepy.data.feed import INDEX, Batch, Feed, Loader, Share, buffer_bytes
from caffepy.data.loaders.screening import bad_samples
from caffepy.data.order.orders import Order, StoredWithout
from caffepy.data.samples import Field, Indices
from caffepy.errors import UserError
from caffepy.files import MissingFile
from caffepy.layer_types.base import DataLayer, Records
from caffepy.program import Role, Tensor
from caffepy.runtime import Runtime

T = TypeVar("T")

MAX_BATCH_BYTES = 1 << 36


class StreamedLayer(DataLayer):
    """A subclass sets `loader` in `setup`, calls `declare_batch`, and says in which `order` samples come."""

    loader: Loader
    _feed: Feed | None = None
    _left_out: Collection[int] | None = None  # Once set, the other samples come in stored order.

    def order(self, seed: int, global_batch: int) -> Order:
        raise NotImplementedError

    def choose_batch_size(self, declared: int) -> None:
        self.batch_size = self.context.batch_size or declared
        self.require(self.batch_size > 0, "set batch_size to 1 or more")

    def declare_batch(self, fields: Mapping[str, Field], prefetch: int = 4, labelled: bool = True) -> None:
        """Makes `batch`: a tensor for each of the loader's fields, and `index`."""
        self._prefetch = prefetch
        self.host_bytes = buffer_bytes(fields, self.batch_size, prefetch)
        self.require(
            self.context.job.dry or self.host_bytes <= MAX_BATCH_BYTES,
            f"its batches would take {self.host_bytes >> 30:,} GiB, past the limit of "
            f"{MAX_BATCH_BYTES >> 30}; lower batch_size or prefetch",
        )
        real = self.context.job.target.precision.real
        self.batch = {
            name: Tensor.allocate(
                self.name,
                (self.batch_size, *shape),
                real if dtype.kind == "f" else dtype,
                Role.DATA,
                row_major=True,
            )
            for name, (shape, dtype) in {**fields, "index": INDEX}.items()
        }
        self.records = Records(self.batch["index"], lambda index: self.loader.describe(index), labelled)
        if isinstance(previous := self.context.previous.get(self.name), DataLayer):
            self.position = previous.position
        if isinstance(previous, StreamedLayer):
            self._left_out = previous._left_out

    def read_as_stored(self, left_out: Collection[int] = ()) -> None:
        """From now on an epoch is every sample once, in stored order, whatever the layer's fields say."""
        self.close()
        self._feed, self._left_out = None, left_out

    @property
    def length(self) -> int:  # type: ignore[override]
        with self.explaining():
            return self._stream().length

    @property
    def has_source(self) -> bool:
        return hasattr(self, "loader")

    def indices_at(self, positions: Indices) -> Indices:
        """Which samples of its source stand at these positions of the stream."""
        return self._stream().order.at(positions)

    def fingerprint(self) -> object:
        """Equal on ranks that see the same data, under whatever path."""
        with self.explaining():
            return self.length, self.loader.fingerprint()

    def feed(self, runtime: Runtime) -> None:
        stream = self._stream()
        with self.explaining():
            stream.seek(self.position)
            stream.end = self.end
            batch = stream.next()
        self.position = stream.position
        self.deliver(batch, runtime)

    def deliver(self, batch: Batch, runtime: Runtime) -> None:
        for name, tensor in self.batch.items():
            runtime.memory.write(tensor, batch[name])

    def close(self) -> None:
        if self._feed:
            self._feed.close()

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Adds this layer's place to the messages of the code that knows no layers."""
        try:
            yield
        except MissingFile as error:
            remedy = " A dry run can do without it, given --input-shape C,H,W." * self.context.job.dry
            raise self.error(f"{error}{remedy}") from None
        except UserError as error:
            raise self.error(str(error)) from None

    def unless_missing(self, open_source: Callable[[], T]) -> T | None:
        """None where a dry run was given a shape to stand in for a source that is absent."""
        with self.explaining():
            try:
                return open_source()
            except MissingFile:
                if not self.context.sample_shape:
                    raise
        return None

    def _stream(self) -> Feed:
        job = self.context.job
        if self._feed is None or self._feed.share.seed != job.seed:  # Resuming sets the seed.
            self.close()
            share = Share(self.batch_size, job.rank, job.ranks, job.seed, self._prefetch)
            self._feed = Feed(self.loader, lambda: self._chosen_order(share.seed), share)
        return self._feed

    def _chosen_order(self, seed: int) -> Order:
        if self._left_out is None:
            return self.order(seed, self.batch_size * self.context.replicas)
        return StoredWithout(len(self.loader), self._left_out)


def read_good_samples_once(layers: Iterable[DataLayer]) -> None:
    """Called by all ranks together. What is bad in one layer is left out of all, which keeps them paired."""
    streamed = [layer for layer in layers if isinstance(layer, StreamedLayer)]
    bad: set[int] = set()
    for layer in streamed:
        with layer.explaining():
            bad |= bad_samples(layer.loader) if layer.loader.skips_bad else set()
    for layer in streamed:
        layer.read_as_stored(bad)
