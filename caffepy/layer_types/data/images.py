"""Data and ImageData."""

import math
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from caffepy import logs
from caffepy.data.cache.sample_cache import CacheSettings
from caffepy.data.feed import Batch
from caffepy.data.images import Decoding, checked_size
from caffepy.data.loaders.sample_loader import Form, SampleLoader
from caffepy.data.order.lookahead import Reach, room_of_a_rank
from caffepy.data.order.orders import Order
from caffepy.data.order.sampling import Sampling
from caffepy.data.samples import FEW_SAMPLES, PROBES, Array, Damage, Field, spread_over
from caffepy.data.sources.base import Choices
from caffepy.data.sources.dataset import Dataset
from caffepy.data.sources.shard_index import is_shard_index
from caffepy.errors import UserError
from caffepy.layer_types.data.streamed import StreamedLayer
from caffepy.layer_types.data.transform import Transform, cropping, forced_channels
from caffepy.layer_types.dynamic import ShapesChanged
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace
from caffepy.runtime import Runtime
from caffepy.schema import pb
from caffepy.urls import is_url

_PREVIEWED = 4

ListParameter: TypeAlias = pb.ImageDataParameter | pb.TripletDataParameter | pb.RegressionDataParameter


class SampleLayer(StreamedLayer):
    """Gives transformed samples, and their labels if it has a second top.

    As in Caffe, with batches of one and no resize, crop or mean image, the top takes each image's size."""

    top_count = range(1, 3)
    reads_images = True
    loader: SampleLoader
    listed: Dataset | None = None  # Its samples, if a shard index counts them. A dry run may have no more.
    label_stand_in = Field((), np.dtype(np.int32))  # For a source that a dry run lacks.
    _image: Array | None = None  # The latest, if sizes may vary.
    _has_varied = False

    @property
    def param(self) -> pb.DataParameter | ListParameter:
        raise NotImplementedError

    def open_dataset(self) -> Dataset:
        raise NotImplementedError

    def channels(self) -> int | None:
        """What image files are decoded to."""
        raise NotImplementedError

    def sampling(self) -> Sampling:
        raise NotImplementedError

    def table_bytes(self) -> int:
        """Host memory that grows with the source. To count a remote one would be to download it."""
        if not self.can_be_counted:
            return 0
        with self.explaining():
            return self._dataset.index_bytes() + self.sampling().table_bytes(self._dataset)

    @property
    def can_be_counted(self) -> bool:
        """Without downloading it."""
        return self.listed is not None or (self.has_source and not is_url(self.param.source))

    @property
    def length(self) -> int:  # type: ignore[override]
        if self.has_source:
            return super().length
        with self.explaining():
            return self._chosen_order(seed=0).length

    def check_disk_cap(self) -> None:
        """For a dry run, which cannot know how many ranks will share a node."""
        if self.listed is not None:
            with self.explaining():
                global_batch = self.batch_size * self.context.job.ranks
                reach = Reach.of(self._chosen_order(seed=0), self.batch_size, global_batch)
                room_of_a_rank(self.listed, reach, ranks_of_node=1)

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        if self._image is None:
            self._set_up()
        else:
            self.transform = Transform(self, self._image.shape)
        return [(self.batch_size, *self.transform.shape), self.batch["label"].shape][: len(self.spec.top)]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        if self._sizes_vary:
            channels, height, width = self.transform.shape
            pixels = t.empty((1, height, width, channels), self._pixel_type, row_major=True)
            t.host(self._current_image, [], [pixels])
        else:
            pixels = self.batch["image"]
        images = self.transform(t, pixels, self.batch)
        return [images, self.batch["label"]][: len(self.spec.top)]

    def deliver(self, batch: Batch, runtime: Runtime) -> None:
        super().deliver(batch, runtime)
        if self._sizes_vary:
            self._image = batch["image"][0]
            if self._image.shape != self.loader.form.image.shape and not self._has_varied:
                self._has_varied = True
                logs.warning(
                    f"{self.loader.describe(batch['index'].item())} differs in size from the first image, "
                    "and the net must follow; if it cannot, set new_height and new_width",
                    every_rank=True,
                )

    def order(self, seed: int, global_batch: int) -> Order:
        return self.sampling().order(self._dataset, seed, global_batch)

    def first_contents(self) -> list[bytes | Array]:
        """A few image files, or arrays of values, as they are stored."""
        return [sample.content for sample in self.loader.dataset.first_samples(_PREVIEWED)]

    def preview(self, top: int, most: int = FEW_SAMPLES) -> np.ndarray | None:
        dataset, form = self.loader.dataset, self.loader.form
        if top == 1 and dataset.listed:
            return np.array([label for _, label in dataset.first_samples(PROBES)], form.label.dtype)
        if top == 1 and most >= len(dataset) > FEW_SAMPLES and not form.label.shape:
            return dataset.labels()  # which are kept between runs
        if top == 1:
            labels = dataset.labels_at(spread_over(len(dataset), most))
            return np.array([each for each in labels if np.shape(each) == form.label.shape], form.label.dtype)
        images = (
            each for each in map(form.decoding, self.first_contents()) if each.shape == form.image.shape
        )
        return np.array([self.transform.on_host(pixels) for pixels in images])

    @property
    def _dataset(self) -> Dataset:
        return self.loader.dataset if self.listed is None else self.listed

    def _set_up(self) -> None:
        self.choose_batch_size(self.param.batch_size)
        transform = self.spec.transform_param
        is_sized = self.param.new_height or transform.crop_size or transform.mean_file
        self._sizes_vary = self.batch_size == self.param.batch_size == 1 and not is_sized
        self._warn_of_unpaired_stand_ins()
        channels = self.channels()
        with self.explaining():
            if not self.context.batch_size:
                self.sampling().check(self.batch_size * self.context.replicas)
            size = checked_size(self.param.new_height, self.param.new_width, "new_height and new_width")
            cache = self._cache()
        form = self._open(Decoding(channels, size), cache)
        self.transform = Transform(self, form.image.shape)
        fields = form.batch_fields(cropping(self))
        self.declare_batch(fields, getattr(self.param, "prefetch", 4), labelled=len(self.spec.top) > 1)
        if self._sizes_vary:
            self._pixel_type = self.batch.pop("image").dtype

    def _current_image(self) -> list[Array]:
        assert self._image is not None
        if self._image.shape[:2] != self.transform.shape[1:]:
            raise ShapesChanged(self)
        return [self._image[None]]

    def _warn_of_unpaired_stand_ins(self) -> None:
        others = [each for each in self.context.earlier if isinstance(each, SampleLayer) and each is not self]
        skips_bad = any(getattr(each.param, "skip_bad", False) for each in (self, *others))
        if self.training and others and skips_bad:
            message = f"skip_bad would part its samples from those of layer '{others[0].name}'"
            logs.warning(str(self.error(f"{message}; if they are pairs, remove it")))

    def _open(self, decoding: Decoding, cache: CacheSettings | None) -> Form:
        stand_in, crop = self.context.sample_shape, replace(cropping(self), any_size=self._sizes_vary)
        needs_download = is_url(self.param.source) and not is_shard_index(self.param.source)
        dataset = None if stand_in and needs_download else self.unless_missing(self.open_dataset)
        if dataset is not None and dataset.listed:
            self.listed = dataset
            if self.context.job.dry and (shape := dataset.sample_shape):
                stand_in = (decoding.channels or shape[0], *shape[1:])
        if dataset is not None and not (stand_in and dataset.listed):
            loader = self.unless_missing(lambda: SampleLoader(dataset, decoding, crop, cache))
            if loader is not None:
                self.loader = loader
                return loader.form
        channels, height, width = (*(stand_in or ()), 1, 1)[:3]
        image = Field((*(decoding.size or (height, width)), channels), np.dtype(np.uint8))
        return Form(decoding, image, self.label_stand_in, encoded=False)

    def _cache(self) -> CacheSettings | None:
        if not self.param.HasField("cache"):
            return None
        cache = self.param.cache
        return CacheSettings(
            cache.name or "default", cache.size_mb if cache.HasField("size_mb") else None, cache.spill_dir
        )


@register("Data")
class Data(SampleLayer):
    """Reads databases and shards of any format."""

    @property
    def param(self) -> pb.DataParameter:
        return self.spec.data_param

    def open_dataset(self) -> Dataset:
        param = self.param
        backend = pb.DataParameter.DB.Name(param.backend).lower() if param.HasField("backend") else None
        column = param.label_column if param.HasField("label_column") else None
        labelled = len(self.spec.top) > 1 or param.images_per_class > 0 or column is not None
        choices = Choices(param.image_field, param.label_field, column, labelled=labelled)
        damage, rank = Damage(param.skip_bad), self.context.job.rank
        return Dataset.open(
            param.source, backend, choices, damage, rank, param.label_offset, self._disk_cap()
        )

    def channels(self) -> int | None:
        return forced_channels(self)

    def sampling(self) -> Sampling:
        param = self.param
        window = param.shuffle_window if param.HasField("shuffle_window") else None
        return Sampling(
            param.shuffle,
            window,
            param.epoch_size,
            param.images_per_class,
            training=self.training,
            shuffle_strands=param.shuffle_strands,
        )

    def _disk_cap(self) -> int | None:
        if not self.param.HasField("disk_mb"):
            return None
        if not 0 < self.param.disk_mb < math.inf:
            raise UserError(f"disk_mb is {self.param.disk_mb:g}; make it above 0, or leave it out.")
        return int(self.param.disk_mb * 2**20)


class ListLayer(SampleLayer):
    """The fields that the readers of image lists have in common."""

    @property
    def param(self) -> ListParameter:
        raise NotImplementedError

    def channels(self) -> int | None:
        return 3 if self.param.is_color else 1

    def sampling(self) -> Sampling:
        return Sampling(self.param.shuffle, rand_skip=self.param.rand_skip, training=self.training)


@register("ImageData")
class ImageData(ListLayer):
    """Reads the image files that a text file lists."""

    @property
    def param(self) -> pb.ImageDataParameter:
        return self.spec.image_data_param

    def open_dataset(self) -> Dataset:
        param = self.param
        return Dataset.of_images(param.source, param.root_folder, Damage(param.skip_bad), param.label_offset)

    def sampling(self) -> Sampling:
        return replace(super().sampling(), images_per_class=self.param.images_per_class)
