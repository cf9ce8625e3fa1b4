"""Sparse soft targets: [N, 2, k], with k classes and then their probabilities. Others share the rest."""

from math import prod

from caffepy.layer_types.base import Layer
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace

MOST_LISTED_CLASSES = 2**24  # a float32 holds a class's number


def likeliest(t: Trace, logits: Tensor, k: int, sharpness: float = 1) -> Tensor:
    listed = t.empty((logits.shape[0], 2, k), t.real)
    t.kernel("likeliest_classes", logits.shape, x=logits, y=listed, k=k, sharpness=sharpness)
    return listed


def spread(t: Trace, layer: Layer, listed: Tensor, classes: int, columns: range) -> Tensor:
    """The probabilities of a range of the classes."""

    def explain(value: int, sample: int) -> str:
        problem = f"the soft targets of sample {sample} of the batch list class {value}, of {classes} classes"
        return str(layer.error(f"{problem}; teacher and student need the same classes"))

    q = t.empty((listed.shape[0], len(columns)), t.real)
    sizes = {"k": listed.shape[2], "classes": classes, "start": columns.start}
    t.kernel("spread_targets", q.shape, listed=listed, q=q, **sizes, **t.error_site(explain))
    return q


def is_sparse(shape: Shape, samples: int) -> bool:
    return len(shape) == 3 and shape[:2] == (samples, 2)


def check_listing(layer: Layer, k: int, classes: int) -> None:
    layer.require(0 < k <= classes, f"sparse targets list 1 to {classes} classes here, not {k}; change top_k")
    layer.require(
        classes <= MOST_LISTED_CLASSES,
        f"sparse targets allow {MOST_LISTED_CLASSES:,} classes, not {classes:,}",
    )


def temperature_of(layer: Layer) -> float:
    temperature = layer.spec.knowledge_distillation_param.temperature
    layer.require(temperature > 0, f"temperature must be positive, not {temperature:g}")
    return temperature


@register("SparseSoftmax")
class SparseSoftmax(Layer):
    """Sparse soft targets from logits, by the temperature and top_k of knowledge_distillation_param."""

    differentiable = False
    gives = "classes"

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        shape = bottoms[0]
        self.require(len(shape) > 1, f"the logits need a row for each sample, but have shape {shape}")
        self.k, self.classes = self.spec.knowledge_distillation_param.top_k, prod(shape[1:])
        self.temperature = temperature_of(self)
        check_listing(self, self.k, self.classes)
        return [(shape[0], 2, self.k)]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        logits = t.reshape(bottoms[0], (bottoms[0].shape[0], self.classes))
        return [likeliest(t, logits, self.k, 1 / self.temperature)]
