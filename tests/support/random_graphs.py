"""Seeded random nets with branches, in-place layers, shared weights and several losses."""

import random

from tests.support.layers import layer

_SOURCE = """layer { name: "data" type: "DummyData" top: "b0" top: "label" dummy_data_param {
  shape { dim: 4 dim: 8 dim: 6 dim: 6 } shape { dim: 4 }
  data_filler { type: "gaussian" } data_filler { type: "uniform" min: 0 max: 2.9 } } }
"""
_FILLER = 'weight_filler { type: "xavier" }'


def random_net(seed, depth=10):
    rng = random.Random(seed)
    text, blobs = [_SOURCE], ["b0"]

    def add(kind, fields="", bottoms=None, top=None):
        name = f"b{len(text)}"
        text.append(layer(kind, fields, bottoms or pick(), top or name, name))
        return top or name

    def pick():
        return rng.choice(blobs[-3:])

    def convolve(bottom=None, size=3):
        shared = f'param {{ name: "w{size}" }}' if rng.random() < 0.3 and not bottom else ""
        fields = f"convolution_param {{ num_output: 8 kernel_size: {size} pad: {size // 2} {_FILLER} }}"
        return add("Convolution", f"{shared} {fields}", bottom)

    def in_place():
        blob = pick()
        parts = [("BatchNorm", ""), ("Scale", "scale_param { bias_term: true }"), ("Dropout", "")]
        for kind, fields in (*parts, (rng.choice(["ReLU", "PReLU"]), "")):
            if rng.random() < 0.6:
                add(kind, fields, blob, blob)
        return blob

    def stack_and_cut():
        stacked = add("Concat", "concat_param { axis: 0 }", f"{convolve()} {pick()}")
        halves = f"h{len(text)} i{len(text)}"
        return add("Eltwise", "", add("Slice", "slice_param { axis: 0 }", stacked, halves))

    def classify(blob):
        fields = f"inner_product_param {{ num_output: 3 {_FILLER} }}"
        fields += ' param { name: "classes" }' * (rng.random() < 0.5)
        weight = f"loss_weight: {rng.choice([1, 0.3])}"
        if rng.random() < 0.5:
            tiles = f"class_tile_param {{ classes: 2 kept_mb: {rng.choice([0, 1])} }}"
            add("InnerProductSoftmaxWithLoss", f"{fields} {weight} {tiles}", f"{blob} label")
        else:
            add("SoftmaxWithLoss", weight, f"{add('InnerProduct', fields, blob)} label")
        return blob

    def flat_detour():
        """Views of views, and products whose gradients add to others'."""
        flat = add("Flatten")
        fields = f'param {{ name: "square" }} inner_product_param {{ num_output: 288 {_FILLER} }}'
        total = add("Eltwise", "", f"{add('InnerProduct', fields, flat)} {flat}")
        return add("Reshape", "reshape_param { shape { dim: [0, 8, 6, 6] } }", total)

    def learned_offset():
        """Its parameter's gradient is also a blob's."""
        fields = 'param { name: "offset" } parameter_param { shape { dim: [4, 8, 6, 6] } }'
        text.append(layer("Parameter", fields, "", name := f"b{len(text)}", name))
        return add("Eltwise", "", f"{pick()} {name}")

    def residual_block():
        """A run that the passes fuse."""
        shortcut, blob = pick(), convolve()
        for kind, fields in (("BatchNorm", ""), ("Scale", "scale_param { bias_term: true }")):
            add(kind, fields, blob, blob)
        total = add("Eltwise", "", " ".join(rng.sample([blob, shortcut], 2)))
        return add(rng.choice(["ReLU", "PReLU"]), "", total, total)

    moves = [
        residual_block,
        residual_block,
        flat_detour,
        learned_offset,
        convolve,
        lambda: convolve(size=1),
        in_place,
        in_place,
        stack_and_cut,
        lambda: add(
            "Eltwise",
            f"eltwise_param {{ operation: {rng.choice(['SUM', 'SUM', 'MAX'])} }}",
            f"{pick()} {pick()}",
        ),
        lambda: add(
            "Pooling", f"pooling_param {{ pool: {rng.choice(['MAX', 'AVE'])} kernel_size: 3 pad: 1 }}"
        ),
        lambda: convolve(add("Concat", "", f"{pick()} {pick()}"), size=1),
        lambda: add("LRN"),
        lambda: classify(pick()),
    ]
    blobs.append(convolve())
    for _ in range(depth):
        if (blob := rng.choice(moves)()) not in blobs:
            blobs.append(blob)
    classify(blobs[-1])
    return "".join(text)
