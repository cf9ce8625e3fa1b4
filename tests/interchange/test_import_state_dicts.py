"""State dicts of insightface and AdaFace give PyTorch's results in our nets."""

import argparse

import pytest

import caffepy
from caffepy.net.freezing import read_frozen
from caffepy.recipes import transformers
from caffepy.recipes.backbones import mbf
from caffepy.recipes.builder import Net
from caffepy.schema import pb, read_net, to_text
from tests.interchange.runtimes import assert_matches
from tests.support.cli import refused, run
from tests.support.paths import ROOT
from tests.support.teachers import source

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")
nn = torch.nn

BLOCKS, WIDTHS, SHAPE = (3, 4, 14, 3), (4, 8, 16, 32), (6, 3, 32, 32)


def stem():
    return [nn.Conv2d(3, 4, 3, 1, 1, bias=False), nn.BatchNorm2d(4), nn.PReLU(4)]


def branch(inputs, outputs, stride):
    first, second = (
        nn.Conv2d(inputs, outputs, 3, 1, 1, bias=False),
        nn.Conv2d(outputs, outputs, 3, stride, 1, bias=False),
    )
    return [
        nn.BatchNorm2d(inputs),
        first,
        nn.BatchNorm2d(outputs),
        nn.PReLU(outputs),
        second,
        nn.BatchNorm2d(outputs),
    ]


def projection(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, 2, bias=False), nn.BatchNorm2d(outputs))


def named(sequence, names, modules):
    for name, module in zip(names.split(), modules, strict=True):
        sequence.add_module(name, module)
    return sequence


class Block(nn.Sequential):
    """Its last module is the shortcut."""

    def forward(self, x):
        *modules, shortcut = self
        return nn.Sequential(*modules)(x) + shortcut(x)


def stages(blocks):
    """The input width, output width and stride of each block."""
    return [
        [(inputs, outputs, 2)] + [(outputs, outputs, 1)] * (count - 1)
        for inputs, outputs, count in zip((4, *WIDTHS), WIDTHS, blocks, strict=False)
    ]


def insightface(blocks=BLOCKS):
    def block(inputs, outputs, stride):
        shortcut = projection(inputs, outputs) if stride == 2 else nn.Identity()
        return named(
            Block(), "bn1 conv1 bn2 prelu conv2 bn3 downsample", [*branch(inputs, outputs, stride), shortcut]
        )

    body = [nn.Sequential(*(block(*sizes) for sizes in stage)) for stage in stages(blocks)]
    end = [nn.BatchNorm2d(32), nn.Flatten(), nn.Linear(128, 32), nn.BatchNorm1d(32)]
    return named(
        nn.Sequential(),
        "conv1 bn1 prelu layer1 layer2 layer3 layer4 bn2 flatten fc features",
        stem() + body + end,
    )


def adaface():
    def block(inputs, outputs, stride):
        shortcut = nn.MaxPool2d(1, stride) if inputs == outputs else projection(inputs, outputs)
        return named(
            Block(), "res_layer shortcut_layer", [nn.Sequential(*branch(inputs, outputs, stride)), shortcut]
        )

    body = [block(*sizes) for stage in stages(BLOCKS) for sizes in stage]
    end = [
        nn.BatchNorm2d(32),
        nn.Identity(),
        nn.Flatten(),
        nn.Linear(128, 32),
        nn.BatchNorm1d(32, affine=False),
    ]
    return named(
        nn.Sequential(),
        "input_layer body output_layer",
        [nn.Sequential(*part) for part in (stem(), body, end)],
    )


def randomised(make):
    torch.manual_seed(0)
    model = make()
    for name, values in model.state_dict().items():
        if values.ndim == 1:
            values.uniform_(0.5, 1) if name.endswith(("running_var", "weight")) else values.normal_(0, 0.2)
    return model


@pytest.fixture
def net(tmp_path):
    spec = read_frozen(str(ROOT / "models/iresnet50/net.prototxt"), ["embedding"], pb.NetState()).with_inputs(
        [SHAPE]
    )
    spec.ClearField("state")
    for layer in spec.layer:
        for product in (layer.convolution_param, layer.inner_product_param):
            if product.num_output:
                product.num_output //= 16
    (tmp_path / "net.prototxt").write_text(to_text(spec))
    return tmp_path / "net.prototxt"


def importing(path, net):
    return (
        "import",
        "--cpu",
        path,
        "--model",
        net,
        "--shape",
        "3,32,32",
        "--output",
        net.with_suffix(".caffemodel"),
    )


def assert_same_results(net, model, phase):
    images = torch.randn(SHAPE)
    loaded = caffepy.Net(str(net), phase, weights=str(net.with_suffix(".caffemodel")))
    expected = model.train(phase == caffepy.TRAIN)(images).detach().numpy()
    assert_matches(loaded.forward(data=images.numpy())["embedding"], expected)
    return loaded


def test_insightface_from_safetensors_infers_and_trains_alike(net):
    model, path = randomised(insightface).bfloat16().float(), net.with_name("model.safetensors")
    safetensors.save_file({key: values.bfloat16() for key, values in model.state_dict().items()}, path)
    assert "rgb" not in run(*importing(path, net)).stderr
    assert_same_results(net, model, caffepy.TEST)
    _, variance, weight = assert_same_results(net, model, caffepy.TRAIN).params["res3_14b_bn"]
    assert_matches(variance.data / weight.data, model.layer3[13].bn3.running_var.numpy())


def test_adaface_from_a_checkpoint_with_its_head(net):
    model, path = randomised(adaface), net.with_name("model.ckpt")
    state = model.state_dict(prefix="model.") | {"head.kernel": torch.ones(32, 5)}
    torch.save({"epoch": 3, "state_dict": state}, path)
    said = run(*importing(path, net)).stderr
    assert "takes BGR" in said and "'res1_1_skip': AdaFace has no weights here" in said
    assert_same_results(net, model, caffepy.TEST)

    # As the warning advises.
    spec = read_net(net)
    first = next(index for index, layer in enumerate(spec.layer) if layer.name == "res1_1_skip")
    del spec.layer[first + 1 : first + 3]
    spec.layer[first].type = "Pooling"
    spec.layer[first].ClearField("convolution_param")
    spec.layer[first].pooling_param.CopyFrom(pb.PoolingParameter(kernel_size=1, stride=2, round_mode="FLOOR"))
    net.write_text(to_text(spec))
    net.with_suffix(".caffemodel").unlink()
    assert "no weights here" not in run(*importing(path, net)).stderr
    assert_same_results(net, model, caffepy.TRAIN)


class Layers(nn.Module):
    """mbf keeps the parts of each module under `layers`."""

    def __init__(self, *parts, adds_input=False):
        super().__init__()
        self.layers, self.adds_input = nn.Sequential(*parts), adds_input

    def forward(self, x):
        return self.layers(x) + x if self.adds_input else self.layers(x)


def insightface_mbf():
    def unit(inputs, outputs, kernel=1, stride=1, groups=1, bends=True):
        conv = nn.Conv2d(inputs, outputs, kernel, stride, int(kernel == 3), groups=groups, bias=False)
        nn.init.kaiming_normal_(conv.weight)  # or the photo would fade out on its way
        return Layers(conv, nn.BatchNorm2d(outputs), *[nn.PReLU(outputs)] * bends)

    def block(inputs, wide, outputs, stride):
        units = unit(inputs, wide), unit(wide, wide, 3, stride, wide), unit(wide, outputs, bends=False)
        return Layers(*units, adds_input=stride == 1)

    body = [unit(3, 128, 3, 2), unit(128, 128, 3, groups=64)]
    for inputs, wide, outputs, count in [(128, 128, 128, 4), (128, 256, 256, 6), (256, 512, 256, 2)]:
        body += [block(inputs, wide, outputs, 2), Layers(*(block(*[outputs] * 3, 1) for _ in range(count)))]
    pooling = unit(512, 512, 7, groups=512, bends=False)
    end = Layers(pooling, nn.Flatten(), nn.Linear(512, 512, bias=False), nn.BatchNorm1d(512))
    return named(nn.Sequential(), "layers conv_sep features", [nn.Sequential(*body), unit(256, 512), end])


class InsightfaceViT(nn.Module):
    WIDTH, BLOCKS = 16, 2

    def __init__(self):
        super().__init__()
        width = self.WIDTH
        self.pos_embed = nn.Parameter(torch.randn(1, 144, width))
        self.mask_token = nn.Parameter(torch.randn(1, 1, width))
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, 9, 9)})
        self.blocks = nn.ModuleList(self.block(width) for _ in range(self.BLOCKS))
        self.norm = nn.LayerNorm(width)
        self.feature = nn.Sequential(
            *(nn.Linear(144 * width, width, bias=False), nn.BatchNorm1d(width, 2e-5)),
            *(nn.Linear(width, 512, bias=False), nn.BatchNorm1d(512, 2e-5)),
        )

    @staticmethod
    def block(width):
        attention = {"qkv": nn.Linear(width, 3 * width, bias=False), "proj": nn.Linear(width, width)}
        perceptron = [nn.Linear(width, 4 * width), nn.ReLU6(), nn.Linear(4 * width, width)]
        parts = [nn.LayerNorm(width), nn.ModuleDict(attention), nn.LayerNorm(width)]
        return named(
            nn.Module(), "norm1 attn norm2 mlp", [*parts, named(nn.Sequential(), "fc1 act fc2", perceptron)]
        )

    def forward(self, x):
        x = self.patch_embed.proj(x).flatten(2).mT + self.pos_embed
        for block in self.blocks:
            q, k, v = block.attn.qkv(block.norm1(x)).unflatten(2, (3, 8, -1)).permute(2, 0, 3, 1, 4)
            x = x + block.attn.proj(
                nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
            )
            x = x + block.mlp(block.norm2(x))
        return self.feature(self.norm(x).flatten(1))


@pytest.mark.parametrize("make", [insightface_mbf, InsightfaceViT])
def test_the_other_backbones_of_insightface(make, tmp_path, monkeypatch):
    monkeypatch.setitem(transformers.VIT_SIZES, "t", (InsightfaceViT.WIDTH, InsightfaceViT.BLOCKS))
    model, text, images = randomised(make).eval(), Net("net", ""), torch.randn(1, 3, 112, 112)
    mbf(text, "data") if make is insightface_mbf else transformers.vit(text, "data", "t")
    net, stored, weights = (tmp_path / name for name in ("net.prototxt", "model.pt", "net.caffemodel"))
    net.write_text(source(images.shape) + text.text())
    torch.save(model.state_dict(prefix="module."), stored)
    run("import", "--cpu", stored, "--model", net, "--output", weights)
    loaded = caffepy.Net(str(net), caffepy.TEST, weights=str(weights))
    assert_matches(loaded.forward(data=images.numpy())["embedding"], model(images).detach().numpy())
    if make is InsightfaceViT:
        assert_matches(loaded.params["all_features"][0].data, model.mask_token.detach().numpy().ravel())


@pytest.mark.parametrize(
    ("stored", "said"),
    [
        (lambda: insightface((2, 2, 2, 2)).state_dict(), "has no 'layer1.2.bn1.running_mean'"),
        (lambda: insightface((3, 5, 14, 3)).state_dict(), "has no place for 'layer2.4.bn1.weight'"),
        (lambda: insightface().state_dict() | {"fc.weight": torch.ones(32, 7)}, "needs shape (32, 128)"),
        (lambda: nn.Linear(2, 2).state_dict(), "export the model to ONNX"),
        (lambda: {"settings": argparse.Namespace()}, "holds more than weights"),
        (lambda: [torch.ones(2)], "not a state dict"),
    ],
)
def test_what_does_not_fit_is_refused(stored, said, net):
    torch.save(stored(), net.with_name("model.pt"))
    assert said in refused(*importing(net.with_name("model.pt"), net))
    assert not net.with_suffix(".caffemodel").exists()
