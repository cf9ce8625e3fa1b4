"""Small random nets with branches, in-place layers, shared and frozen weights, and several losses."""

from caffepy.schema import pb
from tests.support.layers import Case, layer


class _Net:
    """Every blob is a batch of images of one size, so that any two can be joined."""

    def __init__(self, dice):
        self.dice, self.text, self.count = dice, "", 0
        self.image = (dice.int(3, 4), dice.pick(2, 3, 9), dice.int(3, 5), dice.int(3, 5))
        self.channels = {"x": self.image[1]}

    def add(self, kind, fields, bottoms, channels=None, in_place=False):
        self.count += 1
        first = bottoms.split()[0]
        top = first if in_place else f"b{self.count}"
        self.text += layer(kind, fields, bottoms, top, f"{kind}{self.count}")
        self.channels[top] = channels or self.channels[first]
        return top

    def blob(self, channels=None):
        """Usually a recent one."""
        names = [name for name, count in self.channels.items() if channels in (None, count)]
        return self.dice.pick(*names, *names[-2:] * 3)

    def convolution(self, x, bias=True):
        dice = self.dice
        size, outputs = dice.pick(1, 3), dice.pick(self.channels[x], self.channels[x], 4)
        kind = dice.pick("Convolution", "Convolution", "Deconvolution")
        shared = f'param {{ name: "{kind} {outputs} {self.channels[x]} {size}" }}'
        use = dice.pick("", shared, shared, "param { lr_mult: 0 }")
        sizes = f"num_output: {outputs} kernel_size: {size} pad: {size // 2}"
        window = f"convolution_param {{ {sizes} bias_term: {bias:d} }}"
        return self.add(kind, f"{use} {window}", x, outputs)

    def block(self):
        """The runs that get fused. Only layers that Caffe gets right in place are put in place."""
        dice, in_place = self.dice, self.dice.pick(True, False)
        normalised = dice.pick(True, False)  # a bias would then have a gradient of pure rounding error
        x = self.convolution(self.blob(), bias=not normalised)
        if normalised:
            x = self.add("BatchNorm", "", x, in_place=in_place)
        if dice.int(0, 1):
            x = self.add("Scale", f"scale_param {{ bias_term: {dice.flag()} }}", x, in_place=in_place)
        if dice.int(0, 1):
            x = self.add("Eltwise", "", f"{x} {self.blob(self.channels[x])}")
        self.add(dice.pick("ReLU", "PReLU", "TanH"), "", x, in_place=in_place)

    def single(self):
        kind, fields = self.dice.pick(
            ("Pooling", "pooling_param { pool: AVE kernel_size: 3 pad: 1 }"),
            ("LRN", "lrn_param { local_size: 3 }"),
            ("Softmax", ""),
            ("Sigmoid", ""),
            ("ELU", ""),
            ("Bias", ""),
            ("ReLU", "relu_param { negative_slope: 0.2 }"),
        )
        self.add(kind, fields, self.blob())

    def join(self):
        dice, x = self.dice, self.blob()
        z = self.blob(self.channels[x])
        stop = dice.pick("", "", "propagate_down: true propagate_down: false")
        stop *= x != "x"  # Caffe loses a gradient that is forced into an input with several readers
        if dice.int(0, 1):
            self.add("Concat", stop, f"{x} {z}", 2 * self.channels[x])
        else:
            operation = dice.pick("", "coeff: [0.5, -2]", "operation: PROD")
            self.add("Eltwise", f"eltwise_param {{ {operation} }} {stop}", f"{x} {z}")

    def excitation(self):
        x = self.blob()
        pooled = self.add("Pooling", "pooling_param { pool: AVE global_pooling: true }", x)
        gate = self.add("InnerProduct", f"inner_product_param {{ num_output: {self.channels[x]} }}", pooled)
        self.add("Sigmoid", "", gate, in_place=True)
        self.add("Scale", "scale_param { axis: 0 }", f"{x} {gate}")
        del self.channels[pooled], self.channels[gate]

    def loss(self):
        dice, x = self.dice, self.blob()
        weight = f"loss_weight: {dice.real(0.1, 1)}"
        if dice.int(0, 1):
            del self.channels[self.add("TanH", weight, self.convolution(x))]
            return
        scores = self.add("InnerProduct", "inner_product_param { num_output: 3 }", x)
        loss = self.add(dice.pick("SoftmaxWithLoss", "HingeLoss"), dice.maybe(weight), f"{scores} label")
        del self.channels[scores], self.channels[loss]


def draw_graph(dice):
    net = _Net(dice)
    for _ in range(dice.int(2, 5)):
        dice.pick(net.block, net.block, net.single, net.join, net.excitation)()
    for _ in range(dice.int(1, 2)):
        net.loss()
    inputs = {"x": net.image} | ({"label": dice.labels(net.image[:1], 3)} if "label" in net.text else {})
    phase, forced = dice.pick(pb.TRAIN, pb.TRAIN, pb.TEST), dice.pick(True, False)
    if not forced:
        # Without force_backward, Caffe differentiates the losses alone.
        unread = [
            name
            for name in net.channels
            if f'bottom: "{name}"' not in net.text.rpartition(f'top: "{name}"')[2]
        ]
        net.text += layer("Silence", "", " ".join(unread), "") * bool(unread)
    # Larger weights saturate the deeper nets, which magnifies both sides' rounding beyond the tolerance.
    return Case("graph", net.text, inputs, phase, force_backward=forced, blob_bound=0.4)
