"""WindowData."""

import numpy as np

from caffepy.data.loaders.windows import Warp, WindowLoader, WindowOrder, read_windows
from caffepy.data.order.orders import Order
from caffepy.layer_types.data.streamed import StreamedLayer
from caffepy.layer_types.data.transform import deviations, per_channel
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace
from caffepy.weights import read_blob


@register("WindowData")
class WindowData(StreamedLayer):
    """Warps boxes of images to one size, with a set share of them on objects."""

    top_count = 2
    reads_images = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, size = self.spec.window_data_param, self.spec.transform_param.crop_size
        self.choose_batch_size(param.batch_size)
        self.require(
            size > 2 * param.context_pad, "set crop_size in transform_param, above twice context_pad"
        )
        self.require(0 <= param.fg_fraction <= 1, "fg_fraction must be from 0 to 1")
        if listed := self.unless_missing(lambda: read_windows(param.source, param.root_folder)):
            self._open(*listed)
        self.declare_batch(WindowLoader.batch_fields(size))
        return [(self.batch_size, 3, size, size), (self.batch_size,)]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        return [self.batch["image"].permute((0, 3, 1, 2)), self.batch["label"]]

    def order(self, seed: int, global_batch: int) -> Order:
        fraction = self.spec.window_data_param.fg_fraction
        return WindowOrder(self._background, self._foreground, fraction, seed, global_batch)

    def _open(self, paths: list[str], windows: np.ndarray) -> None:
        param, warp = self.spec.window_data_param, self._warp()
        on_object = windows["overlap"] >= np.float32(param.fg_threshold)
        self._foreground = np.flatnonzero(on_object)
        self._background = np.flatnonzero(~on_object & (windows["overlap"] < np.float32(param.bg_threshold)))
        windows["label"][self._background] = 0
        self.require(
            len(self._foreground) or param.fg_fraction == 0, "no window reaches fg_threshold; lower it"
        )
        self.require(
            len(self._background) or param.fg_fraction == 1, "no window is below bg_threshold; raise it"
        )
        self.loader = WindowLoader(param.source, paths, windows, warp, param.cache_images)

    def _warp(self) -> Warp:
        param, transform = self.spec.window_data_param, self.spec.transform_param
        scale = param.scale / deviations(self, 3)
        square = param.crop_mode == "square"
        return Warp(
            transform.crop_size,
            param.context_pad,
            square,
            transform.mirror,
            self._mean(),
            scale,
            transform.rgb,
        )

    def _mean(self) -> np.ndarray:
        transform = self.spec.transform_param
        size = transform.crop_size
        if not transform.mean_file:
            return np.broadcast_to(per_channel(self, "mean_value", 0, 3), (size, size, 3))
        self.require(not transform.mean_value, "give mean_file or mean_value, not both")
        with self.explaining():
            mean = read_blob(transform.mean_file)
        self.require(
            mean.shape[:-2] in ((1, 3), (3,)) and min(mean.shape[-2:]) >= size,
            f"{transform.mean_file} has shape {mean.shape}; it needs 3 channels of at least {size} by {size}",
        )
        top, left = ((extent - size) // 2 for extent in mean.shape[-2:])
        centre = mean.reshape(mean.shape[-3:]).transpose(1, 2, 0)[top : top + size, left : left + size]
        return centre[..., ::-1] if transform.rgb else centre
