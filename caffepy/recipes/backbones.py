"""insightface's convolutional backbones. Each takes faces of 112 x 112 and gives the blob `embedding`."""

from caffepy.recipes.builder import Net, gaussian

EMBEDDING_WIDTH = 512
IRESNET_BLOCKS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 14, 3),
    100: (3, 13, 30, 3),
    200: (6, 26, 60, 6),
}


def pytorch_fillers(inputs: int) -> str:
    """How PyTorch starts the weights and the bias of a layer in which each output has so many inputs."""
    bound = f"{inputs**-0.5:.5f}"
    uniform = f'{{ type: "uniform" min: -{bound} max: {bound} }}'
    return f"weight_filler {uniform} bias_filler {uniform}"


def projected(net: Net, block: str, x: str, channels: int, stride: int) -> str:
    return net.norm(net.conv(f"{block}_skip", x, channels, 1, stride))


def iresnet_trunk(net: Net, x: str, depth: int) -> str:
    net.comment("Stem")
    x = net.prelu(net.norm(net.conv("stem", x, 64, 3)))
    stages = zip((64, 128, 256, 512), IRESNET_BLOCKS[depth], strict=True)
    for stage, (channels, blocks) in enumerate(stages, start=1):
        net.comment(f"Stage {stage}")
        for index in range(1, blocks + 1):
            block, stride = f"res{stage}_{index}", 2 if index == 1 else 1
            skip = projected(net, block, x, channels, stride) if index == 1 else x
            x = net.prelu(net.norm(net.conv(f"{block}a", net.norm(x, f"{block}_in"), channels, 3)))
            x = net.add(block, net.norm(net.conv(f"{block}b", x, channels, 3, stride)), skip)
    net.comment("Embedding")
    return net.norm(x, "features")


def iresnet(net: Net, x: str, depth: int) -> str:
    net.no_decay, net.conv_filler = "", gaussian(0.1)
    x = net.dense(
        "embedding", iresnet_trunk(net, x, depth), EMBEDDING_WIDTH, filler=pytorch_fillers(512 * 7 * 7)
    )
    net.layer("embedding_bn", "BatchNorm", [x], [x], net.batch_norm_fields)
    return net.layer(
        "embedding_scale", "Scale", [x], [x], "param { lr_mult: 0 } scale_param { bias_term: true }"
    )


def inverted_residual(net: Net, block: str, x: str, wide: int, channels: int, stride: int) -> str:
    branch = net.prelu(net.norm(net.conv(f"{block}_expand", x, wide, 1)))
    branch = net.prelu(net.norm(net.conv(f"{block}_depthwise", branch, wide, 3, stride, group=wide)))
    branch = net.norm(net.conv(f"{block}_project", branch, channels, 1))
    return net.add(block, x, branch) if stride == 1 else branch


def mbf(net: Net, x: str) -> str:
    """MobileFaceNet, at about twice the paper's width."""
    net.no_decay, net.conv_filler = "", 'weight_filler { type: "msra" variance_norm: FAN_OUT }'
    net.comment("Stem")
    x = net.prelu(net.norm(net.conv("stem", x, 128, 3, 2)))
    x = net.prelu(net.norm(net.conv("stem_grouped", x, 128, 3, group=64)))
    stages = [(128, 128, 5), (256, 256, 7), (512, 256, 3)]
    for stage, (first_wide, channels, blocks) in enumerate(stages, start=1):
        net.comment(f"Stage {stage}")
        x = inverted_residual(net, f"block{stage}_1", x, first_wide, channels, stride=2)
        for index in range(2, blocks + 1):
            x = inverted_residual(net, f"block{stage}_{index}", x, channels, channels, stride=1)
    net.comment("Embedding")
    x = net.prelu(net.norm(net.conv("features", x, 512, 1)))
    x = net.norm(net.conv("global_depthwise", x, 512, 7, pad=0, group=512))
    return net.norm(net.dense("embedding", x, EMBEDDING_WIDTH, bias=False, filler=net.conv_filler))
