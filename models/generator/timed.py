"""The nets of benchmarks/nets/, which are there to be timed.

They need no data, and all but vit_t use only what BVLC Caffe has. A change here outdates docs/benchmarks.md.
"""

from caffepy.recipes.backbones import projected
from caffepy.recipes.transformers import vit
from generator.builder import Net
from generator.trained import mobile_trunk

CASIA_PEOPLE = 10572


class TimedNet(Net):
    """Leaves decay and BatchNorm at Caffe's defaults."""

    no_decay = batch_norm_fields = ""

    def noise(self, *shape: int) -> str:
        """Random images, all of class 1."""
        fields = (
            f"shape {{ dim: {list(shape)} }} shape {{ dim: {shape[0]} }} "
            'data_filler { type: "uniform" min: -1 max: 1 } data_filler { value: 1 }'
        )
        return self.layer("data", "DummyData", [], ["data", "label"], f"dummy_data_param {{ {fields} }}")

    def input(self, *shape: int) -> str:
        return self.layer("data", "Input", [], ["data"], f"input_param {{ shape {{ dim: {list(shape)} }} }}")

    def classifier(self, x: str, classes: int) -> None:
        self.comment("Classifier")
        self.layer("loss", "SoftmaxWithLoss", [self.dense("logits", x, classes), "label"], ["loss"])


def lenet(net: TimedNet) -> None:
    x = net.noise(64, 1, 28, 28)
    for stage, channels in enumerate([20, 50], start=1):
        x = net.conv(f"conv{stage}", x, channels, 5, pad=0, bias=True)
        x = net.pool(f"pool{stage}", x, "pool: MAX kernel_size: 2 stride: 2")
    net.classifier(net.relu(net.dense("hidden", x, 500)), 10)


def resnet20(net: TimedNet) -> None:
    x = net.relu(net.norm(net.conv("stem", net.noise(128, 3, 32, 32), 16, 3)))
    for stage, channels in enumerate([16, 32, 64], start=1):
        net.comment(f"Stage {stage}")
        for index in range(1, 4):
            block, stride = f"res{stage}_{index}", 2 if stage > 1 and index == 1 else 1
            branch = net.relu(net.norm(net.conv(f"{block}a", x, channels, 3, stride)))
            branch = net.norm(net.conv(f"{block}b", branch, channels, 3))
            skip = projected(net, block, x, channels, stride) if stride > 1 else x
            x = net.relu(net.add(block, skip, branch))
    net.classifier(net.pool("pool", x, "pool: AVE global_pooling: true"), 10)


def face20(net: TimedNet) -> None:
    x = net.noise(32, 3, 112, 96)
    for stage, (channels, blocks) in enumerate([(64, 1), (128, 2), (256, 4), (512, 1)], start=1):
        net.comment(f"Stage {stage}")
        x = net.prelu(net.conv(f"down{stage}", x, channels, 3, 2, bias=True))
        for index in range(1, blocks + 1):
            block, skip = f"res{stage}_{index}", x
            for half in "ab":
                x = net.prelu(net.conv(block + half, x, channels, 3, bias=True))
            x = net.add(block, skip, x)
    net.classifier(net.dense("embedding", x, 512), CASIA_PEOPLE)


def mobileface(net: TimedNet) -> None:
    x = mobile_trunk(net, net.noise(32, 3, 112, 112))
    net.classifier(net.dense("embedding", x, 128), CASIA_PEOPLE)


def resnet50(net: TimedNet) -> None:
    """With the stride on the first 1x1 convolution of a stage, as in the paper."""
    x = net.relu(net.norm(net.conv("stem", net.noise(8, 3, 224, 224), 64, 7, 2)))
    x = net.pool("stem_pool", x, "pool: MAX kernel_size: 3 stride: 2")
    for stage, (width, blocks) in enumerate([(64, 3), (128, 4), (256, 6), (512, 3)], start=1):
        net.comment(f"Stage {stage}")
        for index in range(1, blocks + 1):
            block, stride = f"res{stage}_{index}", 2 if stage > 1 and index == 1 else 1
            branch = net.relu(net.norm(net.conv(f"{block}a", x, width, 1, stride)))
            branch = net.relu(net.norm(net.conv(f"{block}b", branch, width, 3)))
            branch = net.norm(net.conv(f"{block}c", branch, 4 * width, 1))
            skip = projected(net, block, x, 4 * width, stride) if index == 1 else x
            x = net.relu(net.add(block, skip, branch))
    net.classifier(net.pool("pool", x, "pool: AVE global_pooling: true"), 1000)


def vit_t(net: TimedNet) -> None:
    """No branch is dropped, since no two frameworks would draw the same samples."""
    net.classifier(vit(net, net.noise(32, 3, 112, 112), "t", drop_path=0, masked=0), CASIA_PEOPLE)


def pnet(net: TimedNet) -> None:
    """Shaped like MTCNN's first net, which scores every 12 x 12 window of an image of any size."""
    x = net.prelu(net.conv("conv1", net.input(1, 3, 12, 12), 10, 3, pad=0, bias=True))
    x = net.pool("pool1", x, "pool: MAX kernel_size: 2 stride: 2")
    x = net.prelu(net.conv("conv2", x, 16, 3, pad=0, bias=True))
    x = net.prelu(net.conv("conv3", x, 32, 3, pad=0, bias=True))
    net.layer("prob", "Softmax", [net.conv("logits", x, 2, 1, bias=True)], ["prob"])
    net.conv("box", x, 4, 1, bias=True)


def rnet(net: TimedNet) -> None:
    """Shaped like MTCNN's second net, which takes as many 24 x 24 crops as the first one proposed."""
    x = net.input(1, 3, 24, 24)
    for stage, channels in enumerate([28, 48], start=1):
        x = net.prelu(net.conv(f"conv{stage}", x, channels, 3, pad=0, bias=True))
        x = net.pool(f"pool{stage}", x, "pool: MAX kernel_size: 3 stride: 2")
    x = net.prelu(net.conv("conv3", x, 64, 2, pad=0, bias=True))
    x = net.prelu(net.dense("hidden", x, 128))
    net.layer("prob", "Softmax", [net.dense("logits", x, 2)], ["prob"])
    net.dense("box", x, 4)


NETS = [lenet, resnet20, face20, mobileface, resnet50, vit_t, pnet, rnet]
