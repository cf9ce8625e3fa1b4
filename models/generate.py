"""Writes the nets of models/ and benchmarks/nets/. Change generator/, and then run this file."""

from pathlib import Path

from generator import timed, trained
from generator.builder import Net

ROOT = Path(__file__).resolve().parents[1]


def prototxts() -> dict[Path, str]:
    texts = {}
    for path, net_class, recipes in [
        ("models/{}/net.prototxt", Net, trained.MODELS),
        ("benchmarks/nets/{}.prototxt", timed.TimedNet, timed.NETS),
    ]:
        for add_layers in recipes:
            net = net_class(add_layers.__name__)
            add_layers(net)
            texts[ROOT / path.format(add_layers.__name__)] = net.text()
    return texts


if __name__ == "__main__":
    for path, text in prototxts().items():
        path.write_text(text)
