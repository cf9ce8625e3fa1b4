"""The nets of models/, which are there to be trained."""

from caffepy.recipes.backbones import inverted_residual, iresnet, iresnet_trunk, projected
from caffepy.recipes.builder import TEST, TRAIN, XAVIER, gaussian
from generator.builder import Net


def quickstart(net: Net) -> None:
    pixels = "crop_size: 32 mean_value: 128 std_value: 64"
    net.data(TRAIN, "train_lmdb", 32, f"{pixels} mirror: true")
    x = net.data(TEST, "test_lmdb", 50, pixels)
    net.comment("Features")
    for index, (channels, stride) in enumerate([(16, 1), (32, 2), (32, 1), (64, 2)], start=1):
        x = net.relu(net.norm(net.conv(f"conv{index}", x, channels, 3, stride)))
    net.classifier(net.pool("pool", x, "pool: AVE global_pooling: true"), 6)


def lenet(net: Net) -> None:
    net.data(TRAIN, "data/mnist/train_lmdb", 64, "std_value: 255")
    x = net.data(TEST, "data/mnist/test_lmdb", 100, "std_value: 255")
    net.comment("Features")
    for stage, channels in enumerate([20, 50], start=1):
        x = net.relu(net.conv(f"conv{stage}", x, channels, 5, pad=0, bias=True))
        x = net.pool(f"pool{stage}", x, "pool: MAX kernel_size: 2 stride: 2")
    net.classifier(net.relu(net.dense("hidden", x, 500)), 10)


def resnet20(net: Net) -> None:
    pixels = "crop_size: 32 mean_value: [125, 123, 114] std_value: [63, 62, 67]"
    net.data(
        TRAIN,
        "data/cifar10/cifar10_train_lmdb",
        128,
        f"{pixels} mirror: true",
        " new_height: 36 new_width: 36",
    )
    x = net.data(TEST, "data/cifar10/cifar10_test_lmdb", 100, pixels, " new_height: 36 new_width: 36")
    net.comment("Stem")
    x = net.relu(net.norm(net.conv("stem", x, 16, 3)))
    for stage, channels in enumerate([16, 32, 64], start=1):
        net.comment(f"Stage {stage}")
        for index in range(1, 4):
            block, stride = f"res{stage}_{index}", 2 if stage > 1 and index == 1 else 1
            skip = projected(net, block, x, channels, stride) if stride > 1 else x
            x = net.relu(net.norm(net.conv(f"{block}a", x, channels, 3, stride)))
            x = net.relu(net.add(block, skip, net.norm(net.conv(f"{block}b", x, channels, 3))))
    net.classifier(net.pool("pool", x, "pool: AVE global_pooling: true"), 10)


def resnet50(net: Net) -> None:
    pixels = "crop_size: 224 rgb: true mean_value: [124, 116, 104] std_value: [58, 57, 57]"
    size = " new_height: 256 new_width: 256"
    net.data(TRAIN, "data/imagenet/train_lmdb", 32, f"{pixels} mirror: true", size)
    x = net.data(TEST, "data/imagenet/val_lmdb", 50, pixels, size)
    net.comment("Stem")
    x = net.relu(net.norm(net.conv("stem", x, 64, 7, 2)))
    x = net.pool("stem_pool", x, "pool: MAX kernel_size: 3 stride: 2")
    for stage, (width, blocks) in enumerate([(64, 3), (128, 4), (256, 6), (512, 3)], start=1):
        net.comment(f"Stage {stage}")
        for index in range(1, blocks + 1):
            block, stride = f"res{stage}_{index}", 2 if stage > 1 and index == 1 else 1
            skip = projected(net, block, x, 4 * width, stride) if index == 1 else x
            x = net.relu(net.norm(net.conv(f"{block}a", x, width, 1)))
            x = net.relu(net.norm(net.conv(f"{block}b", x, width, 3, stride)))
            x = net.norm(net.conv(f"{block}c", x, 4 * width, 1), start_at_zero=True)
            x = net.relu(net.add(block, skip, x))
    net.classifier(net.pool("pool", x, "pool: AVE global_pooling: true"), 1000)


def face20(net: Net) -> None:
    x = net.faces(128)
    # With no BatchNorm, the branches must start small.
    small = gaussian(0.01)
    for stage, (channels, blocks) in enumerate([(64, 1), (128, 2), (256, 4), (512, 1)], start=1):
        net.comment(f"Stage {stage}")
        x = net.prelu(net.conv(f"down{stage}", x, channels, 3, 2, bias=True, filler=XAVIER))
        for index in range(1, blocks + 1):
            block, skip = f"res{stage}_{index}", x
            for half in "ab":
                x = net.prelu(net.conv(block + half, x, channels, 3, bias=True, filler=small))
            x = net.add(block, skip, x)
    net.comment("Embedding")
    net.margin_head(net.norm(net.dense("embedding", x, 512, bias=False)))


def iresnet50(net: Net) -> None:
    x = iresnet_trunk(net, net.faces(128), depth=50)
    net.margin_head(net.norm(net.dense("embedding", x, 512, bias=False)))


def arcface_torch(net: Net) -> None:
    """IResNet-50 as insightface's arcface_torch starts it and trains it."""
    x = iresnet(net, net.faces(128), depth=50)
    net.margin_head(x, margin="scale: 64 m2: 0.5 straight_through: true")


def mobile_trunk(net: Net, x: str) -> str:
    net.comment("Stem")
    x = net.prelu(net.norm(net.conv("stem", x, 64, 3, 2)))
    x = net.prelu(net.norm(net.conv("stem_depthwise", x, 64, 3, group=64)))
    inputs = 64
    stages = [(2, 64, 5, 2), (4, 128, 1, 2), (2, 128, 6, 1), (4, 128, 1, 2), (2, 128, 2, 1)]
    for stage, (expansion, channels, blocks, first_stride) in enumerate(stages, start=1):
        net.comment(f"Stage {stage}")
        for index in range(1, blocks + 1):
            stride = first_stride if index == 1 else 1
            x = inverted_residual(net, f"block{stage}_{index}", x, expansion * inputs, channels, stride)
            inputs = channels
    net.comment("Embedding")
    x = net.prelu(net.norm(net.conv("features", x, 512, 1)))
    return net.conv("global_depthwise", x, 512, 7, pad=0, group=512)


def mobilefacenet(net: Net) -> None:
    x = net.norm(mobile_trunk(net, net.faces(128)))
    net.margin_head(net.norm(net.dense("embedding", x, 128, bias=False)))


def six_convolutions(net: Net, x: str) -> str:
    for stage, channels in enumerate([16, 32, 64], start=1):
        net.comment(f"Stage {stage}")
        for half in "ab":
            x = net.prelu(net.norm(net.conv(f"conv{stage}{half}", x, channels, 3)))
        x = net.pool(f"pool{stage}", x, "pool: MAX kernel_size: 2 stride: 2")
    return x


def omniglot(net: Net) -> None:
    # Statistics of the global batch make the result the same on any number of ranks.
    net.batch_norm_fields = "batch_norm_param { moving_average_fraction: 0.9 sync: true }"
    transform = "crop_size: 48 force_gray: true mean_value: 255 std_value: 64"
    size = " new_height: 52 new_width: 52"
    net.data(TRAIN, "data/omniglot/background_lmdb", 64, transform, size + ' cache { name: "omniglot" }')
    x = net.data(TEST, "data/omniglot/one_shot_lmdb", 40, transform, size)
    warp = "warp { rotation: 15 shear: 15 zoom: 0.2 stretch: 0.2 }"
    x = six_convolutions(
        net, net.layer("augment", "Augment", [x], [x], f"augment_param {{ {warp} fill: 255 }}")
    )
    net.comment("Embedding")
    net.margin_head(net.norm(net.dense("embedding", x, 128, bias=False)), 964, "scale: 16 m3: 0.2")


MODELS = [
    quickstart,
    lenet,
    resnet20,
    resnet50,
    face20,
    iresnet50,
    arcface_torch,
    mobilefacenet,
    omniglot,
]
