"""VideoData."""

import numpy as np

from caffepy.data.images import checked_size
from caffepy.data.loaders.videos import Snippets, VideoLoader
from caffepy.data.order.orders import Order, Shuffled, Stored
from caffepy.data.samples import FEW_SAMPLES, spread_over
from caffepy.errors import UserError
from caffepy.layer_types.data.streamed import StreamedLayer
from caffepy.layer_types.data.transform import Transform, cropping
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace

_MOST_FRAMES = 10_000  # in a sample


@register("VideoData")
class VideoData(StreamedLayer):
    """Takes a few frames from each segment of a video, and stacks them along the channels."""

    top_count = range(1, 3)
    reads_images = True
    loader: VideoLoader

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, crop = self.spec.video_data_param, cropping(self)
        self.choose_batch_size(param.batch_size)
        self._shuffles = param.shuffle
        with self.explaining():
            snippets = self._snippets()
            size = checked_size(param.new_height, param.new_width, "new_height and new_width")
        self.require(
            snippets.channels == 3 or not self.spec.transform_param.rgb,
            "rgb is for samples of one colour frame; remove it",
        )
        if (
            loader := self.unless_missing(lambda: VideoLoader(param.source, snippets, size, crop))
        ) is not None:
            self.loader, shape = loader, loader.shape
        else:
            height, width = size or (*(self.context.sample_shape or ()), 1, 1)[1:3]
            shape = height, width, snippets.channels
        self.transform = Transform(self, shape)
        self.declare_batch(VideoLoader.batch_fields(shape, crop), labelled=len(self.spec.top) > 1)
        tops: list[Shape] = [(self.batch_size, *self.transform.shape), (self.batch_size, 1, 1, 1)]
        return tops[: len(self.spec.top)]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        labels = t.reshape(self.batch["label"], (self.batch_size, 1, 1, 1))
        return [self.transform(t, self.batch["image"], self.batch), labels][: len(self.spec.top)]

    def order(self, seed: int, global_batch: int) -> Order:
        return Shuffled(len(self.loader), seed) if self._shuffles else Stored(len(self.loader))

    def preview(self, top: int, most: int = FEW_SAMPLES) -> np.ndarray | None:
        return self.loader.labels[spread_over(len(self.loader), most)] if top == 1 else None

    def _snippets(self) -> Snippets:
        param = self.spec.video_data_param
        if not 0 < param.num_segments * param.new_length <= _MOST_FRAMES:
            raise UserError(f"num_segments times new_length must be from 1 to {_MOST_FRAMES:,}.")
        is_flow = param.modality == param.FLOW
        pattern = param.name_pattern or ("flow_%c_%04d.jpg" if is_flow else "image_%04d.jpg")
        return Snippets(param.num_segments, param.new_length, self.training, is_flow, pattern)
