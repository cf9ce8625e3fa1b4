"""Data and ImageData."""

import numpy as np

from caffepy import log
from caffepy.data.cache import CacheSettings
from caffepy.data.dataset import Dataset
from caffepy.data.feed import Field
from caffepy.data.formats.base import Choices
from caffepy.data.images import Decoding, checked_size
from caffepy.data.loader import Form, SampleLoader
from caffepy.data.order import Order
from caffepy.data.paths import MissingSource, is_url
from caffepy.data.samples import Damage
from caffepy.data.sampling import Sampling
from caffepy.layers.data.streamed import StreamedLayer
from caffepy.layers.data.transform import Transform, cropping, forced_channels
from caffepy.layers.registry import register
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb

_MOVED_FIELDS = ("scale", "mean_file", "crop_size", "mirror")


class SampleLayer(StreamedLayer):
    """Gives transformed samples, and their labels if it has a second top."""

    top_count = range(1, 3)
    loader: SampleLoader

    @property
    def param(self) -> pb.DataParameter | pb.ImageDataParameter:
        raise NotImplementedError

    def open_dataset(self) -> Dataset:
        raise NotImplementedError

    def channels(self) -> int | None:
        """What image files are decoded to."""
        raise NotImplementedError

    def sampling(self) -> Sampling:
        raise NotImplementedError

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.choose_batch_size(self.param.batch_size)
        for field in filter(self.param.HasField, _MOVED_FIELDS):
            log.warning(str(self.error(f"{field} is ignored here, as in Caffe; move it to transform_param")))
        channels = self.channels()
        with self.explaining():
            if not self.context.batch_size:
                self.sampling().check(self.batch_size * self.context.replicas)
            size = checked_size(self.param.new_height, self.param.new_width, "new_height and new_width")
            form = self._open(Decoding(channels, size))
        self.transform = Transform(self, form.image.shape)
        fields = form.batch_fields(self.spec.transform_param.crop_size)
        self.declare_batch(fields, getattr(self.param, "prefetch", 4))
        return [(self.batch_size, *self.transform.shape), self.batch["label"].shape][: len(self.spec.top)]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        if len(self.spec.top) > 1 or self.context.records is None:
            self.announce_records()
        images = self.transform(t, self.batch["image"], self.batch["placement"])
        return [images, self.batch["label"]][: len(self.spec.top)]

    def order(self, seed: int, global_batch: int) -> Order:
        return self.sampling().order(self.loader.dataset, seed, global_batch)

    def _open(self, decoding: Decoding) -> Form:
        stand_in = self.context.sample_shape
        cache = self._cache()
        try:
            if not (stand_in and is_url(self.param.source)):
                self.loader = SampleLoader(self.open_dataset(), decoding, cropping(self), cache)
                return self.loader.form
        except MissingSource:
            if not stand_in:
                raise
        channels, height, width = (*(stand_in or ()), 1, 1)[:3]
        image = Field((*(decoding.size or (height, width)), channels), np.dtype(np.uint8))
        return Form(decoding, image, Field((), np.dtype(np.int32)), encoded=False)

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
        labelled = len(self.spec.top) > 1 or param.images_per_class > 0 or param.HasField("label_column")
        choices = Choices(param.image_field, param.label_field, param.label_column, labelled=labelled)
        return Dataset.open(param.source, backend, choices, Damage(param.skip_bad), self.context.job.rank)

    def channels(self) -> int | None:
        return forced_channels(self)

    def sampling(self) -> Sampling:
        param = self.param
        window = param.shuffle_window if param.HasField("shuffle_window") else None
        return Sampling(
            param.shuffle, window, param.epoch_size, param.images_per_class, training=self.training
        )


@register("ImageData")
class ImageData(SampleLayer):
    """Reads the image files that a text file lists."""

    @property
    def param(self) -> pb.ImageDataParameter:
        return self.spec.image_data_param

    def open_dataset(self) -> Dataset:
        return Dataset.of_images(self.param.source, self.param.root_folder, Damage(self.param.skip_bad))

    def channels(self) -> int | None:
        return 3 if self.param.is_color else 1

    def sampling(self) -> Sampling:
        param = self.param
        return Sampling(
            param.shuffle,
            images_per_class=param.images_per_class,
            rand_skip=param.rand_skip,
            training=self.training,
        )
