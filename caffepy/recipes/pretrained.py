"""A backbone that was trained elsewhere, and comes as an ONNX file."""

from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory

from caffepy import logs
from caffepy.errors import UserError
from caffepy.graph import build_graph
from caffepy.interchange.importing.writing import import_onnx
from caffepy.interchange.model import Model, Names, Shape, Step
from caffepy.net.loading import listed
from caffepy.recipes.builder import Net
from caffepy.recipes.choices import Backbone, Optimizer, Photos
from caffepy.runtime import Runtime
from caffepy.schema import pb
from caffepy.schema.wrapping import layer_lines

# Unlike SGD's, its steps do not depend on the weights' scale, which a folded BatchNorm has changed.
_ADAMW = Optimizer("AdamW", rate=1e-4, global_batch=128, batch_power=0.5)
_RECIPE_NAMES = ("data", "label", "features", "embedding", "head", "loss", "accuracy")


def read_pretrained(
    path: Path, blob: str | None, shape: Shape | None, runtime: Runtime, tolerance: float
) -> Model:
    """Checked as by `caffepy import`, cut at `blob`, and with no name that the recipe's own layers have."""
    with TemporaryDirectory() as scratch:
        files = Path(scratch, "pretrained.prototxt"), Path(scratch, "pretrained.caffemodel")
        model, _ = import_onnx(path, *files, runtime, shape, tolerance)
    shapes = [model.shapes[name][1:] for name in model.inputs]
    if len(shapes) != 1 or len(shapes[0]) != 3 or shapes[0][0] not in (1, 3):
        raise UserError(
            f"{path}: it takes samples of shape {', '.join(map(str, shapes))}; export a model that takes "
            "one photo, as (1 or 3 channels, height, width)."
        )
    graph = build_graph(model.net(), pb.NetState(phase=pb.TEST), replace(runtime.job, dry=True))
    model.shapes = {name: blob.shape for name, blob in graph.blobs.items()}
    model.output = _chosen_blob(model, blob, path)
    model.steps = _steps_to_output(model)
    return _renamed(model)


def pretrained_backbone(model: Model, photos: Photos, weights: Path) -> Backbone:
    channels, *size = model.shapes[model.inputs[0]][1:]
    for flag, values in [("--mean", photos.mean), ("--std", photos.std)]:
        if len(values) not in (1, channels):
            raise UserError(
                f"{flag} has {len(values)} values for {channels} channel(s); give one, or one for each."
            )
    return Backbone(
        partial(_add_layers, model),
        _ADAMW,
        weight_decay=0.05,
        epochs=10,
        warmup_share=0.1,
        photos=replace(photos, size=tuple(size), channels=channels),
        weights=weights,
    )


def _chosen_blob(model: Model, wanted: str | None, path: Path) -> str:
    batch = model.shapes[model.inputs[0]][0]
    shapes = {top: model.shapes[top] for step in model.steps for top in step.layer.top}
    rows = [name for name, shape in shapes.items() if shape[:1] == (batch,) and prod(shape[2:]) == 1]
    last_first = listed(rows[::-1], 5)
    if not rows or (wanted and wanted not in rows):
        what = f"no blob '{wanted}'" if wanted else "no blob"
        remedy = f"those nearest the end are {last_first}" if rows else "export it with its pooling"
        raise UserError(f"{path}: it has {what} with one row of values for each photo; {remedy}.")
    blob = wanted or rows[-1]
    logs.info(
        f"The embedding is made of blob '{blob}', with {prod(shapes[blob][1:]):,} values. "
        f"The last that --blob can choose are {last_first}"
    )
    return blob


def _steps_to_output(model: Model) -> list[Step]:
    needed = {model.output}
    steps: list[Step] = []
    for step in reversed(model.steps):
        if needed.intersection(step.layer.top):
            needed.update(step.layer.bottom)
            steps.insert(0, step)
    if unread := [top for step in steps for top in step.layer.top if top not in needed]:
        name = Names(step.layer.name for step in steps).fresh("unused")
        steps.append(Step(pb.LayerParameter(name=name, type="Silence", bottom=unread)))
    return steps


def _renamed(model: Model) -> Model:
    layers = [step.layer for step in model.steps]
    names = Names(name for layer in layers for name in (layer.name, *layer.top))
    new_names = {name: names.fresh(f"pretrained_{name}") for name in _RECIPE_NAMES}
    new_blobs = new_names | {model.inputs[0]: "data"}
    for layer in layers:
        layer.name = new_names.get(layer.name, layer.name)
        for blobs in (layer.bottom, layer.top):
            blobs[:] = [new_blobs.get(blob, blob) for blob in blobs]
    output, shapes = new_blobs.get(model.output, model.output), {"data": model.shapes[model.inputs[0]]}
    return replace(model, inputs=["data"], output=output, shapes=shapes)


def _add_layers(model: Model, net: Net, x: str) -> str:
    net.head_rate = "param { lr_mult: 10 }"  # It alone starts afresh.
    net.comment("The pretrained layers")
    net.lines += layer_lines(step.layer for step in model.steps)
    net.comment("Embedding: centred, since a cosine of values that are all positive tells little")
    flatten = pb.LayerParameter(name="features", type="Flatten", bottom=[model.output], top=["features"])
    net.lines += layer_lines([flatten])  # The file's names may need escapes.
    return net.layer("embedding", "BatchNorm", ["features"], ["embedding"], net.batch_norm_fields)
