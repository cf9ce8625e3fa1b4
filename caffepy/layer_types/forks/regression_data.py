"""RegressionData."""

import numpy as np

from caffepy.data.samples import Damage, Field
from caffepy.data.sources.dataset import Dataset
from caffepy.data.sources.folder_vectors import FolderVectors
from caffepy.layer_types.data.images import ListLayer
from caffepy.layer_types.registry import register
from caffepy.program import Shape
from caffepy.schema import pb


@register("RegressionData")
class RegressionData(ListLayer):
    """Reads an image list. In place of a label, an image has the vector that its folder holds."""

    @property
    def param(self) -> pb.RegressionDataParameter:
        return self.spec.regression_data_param

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.require(self.param.fea_dim, "set fea_dim to 1 or more")
        self.label_stand_in = Field((self.param.fea_dim,), np.dtype(np.float32))
        return super().setup(bottoms)

    def open_dataset(self) -> Dataset:
        listing = FolderVectors.open(self.param.source, self.param.root_folder)
        listing.length = self.param.fea_dim
        return Dataset.of(listing, Damage(option=None))
