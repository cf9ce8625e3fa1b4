"""TripletData."""

from functools import partial

from caffepy.data.order.orders import Order
from caffepy.data.order.triplets import Layout, Pool, Triplets
from caffepy.data.samples import Damage
from caffepy.data.sources.dataset import Dataset
from caffepy.data.sources.image_list import ClassList
from caffepy.errors import UserError
from caffepy.layer_types.data.images import ListLayer
from caffepy.layer_types.registry import register
from caffepy.program import Shape
from caffepy.schema import pb

_TABLE_BYTES_EACH = 16  # A sample's index and its key.


@register("TripletData")
class TripletData(ListLayer):
    """Reads image lists in groups of one identity each, followed by negatives."""

    @property
    def param(self) -> pb.TripletDataParameter:
        return self.spec.triplet_data_param

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param = self.param
        self._sources = [name.strip() for name in param.source.split(",") if name.strip()]
        self.require(self._sources, "set source in triplet_data_param")
        self._negative_source = param.source_negative if param.is_triplet and param.num_negative else None
        self._classes = param.num_classes
        if param.is_triplet:
            self._check_layout()
        # A list that is named twice is read once.
        self._lists = list(dict.fromkeys(filter(None, [*self._sources, self._negative_source])))
        return super().setup(bottoms)

    def open_dataset(self) -> Dataset:
        open_list = partial(ClassList.open, root_folder=self.param.root_folder)
        return Dataset(",".join(self._lists), self._lists, open_list, Damage(option=None))

    def table_bytes(self) -> int:
        is_grouped = self.has_source and self.param.is_triplet
        return super().table_bytes() + (_TABLE_BYTES_EACH * len(self.loader) if is_grouped else 0)

    def order(self, seed: int, global_batch: int) -> Order:
        self._check_classes()
        if not self.param.is_triplet:
            return super().order(seed, global_batch)
        param, ranks = self.param, self.context.replicas
        layout = Layout(param.num_anchors * ranks, param.num_pos_imgs, param.num_negative * ranks)
        negatives = self._span(self._negative_source) if self._negative_source else range(0)
        pools = [self._pool(name, layout) for name in self._sources]
        return Triplets(len(self.loader), pools, negatives, layout, seed)

    def _check_layout(self) -> None:
        param = self.param
        self.require(
            param.num_anchors and param.num_pos_imgs, "set num_anchors and num_pos_imgs to 1 or more"
        )
        total = param.num_anchors * param.num_pos_imgs + param.num_negative
        self.require(
            param.batch_size == total,
            f"batch_size is {param.batch_size}, but num_anchors ({param.num_anchors}) times num_pos_imgs "
            f"({param.num_pos_imgs}) plus num_negative ({param.num_negative}) is {total}; make them agree",
        )
        self.require(self._negative_source != "", "set source_negative, or num_negative: 0")

    def _check_classes(self) -> None:
        for shard in self.loader.dataset.shards if self._classes else ():
            labels = shard.labels()
            if len(labels) and labels.max() >= self._classes:
                place = shard.place(int(labels.argmax()))
                raise UserError(
                    f"{place}: its label {labels.max():.0f} is not below num_classes; raise that."
                )

    def _span(self, name: str) -> range:
        """The indices of a list's samples."""
        sizes, number = self.loader.dataset.sizes, self._lists.index(name)
        if not sizes[number]:
            raise UserError(f"{name}: it holds no samples; check the list.")
        return range(sizes[:number].sum(), sizes[: number + 1].sum())

    def _pool(self, name: str, layout: Layout) -> Pool:
        shard = self.loader.dataset.shards[self._lists.index(name)]
        pool = Pool.of(shard.labels(), self._span(name).start, layout.group_size)
        if not pool.identities:
            raise UserError(f"{name}: no identity has {layout.group_size} images; lower num_pos_imgs.")
        if pool.identities < layout.groups:
            self.warn(
                f"{name} has {pool.identities} identities with enough images, so some come twice among the "
                f"{layout.groups} groups of a batch; lower num_anchors or num_pos_imgs"
            )
        return pool
