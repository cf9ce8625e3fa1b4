"""Pictures of a net: SVG, or DOT for Graphviz."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from caffepy.report.layout import Point, arrange
from caffepy.schema import pb

_CHARACTER_WIDTH = 7.3  # Of a 12 px monospace font.
_LINE_HEIGHT = 15
_PADDING = 7
_MARGIN = 16
_COLOURS = {
    "Loss": "#fbd5d5",
    "Accuracy": "#fbd5d5",
    "Data": "#e5e7eb",
    "Input": "#e5e7eb",
    "onvolution": "#d3e5fb",
    "InnerProduct": "#e4d9fb",
    "Pooling": "#d3f2df",
}
_OTHER_COLOUR = "#fdf1cf"


@dataclass
class _Node:
    """A layer together with the in-place layers that follow it."""

    name: str
    kinds: list[str]
    shapes: list[str]
    colour: str

    @property
    def lines(self) -> list[str]:
        return [_printable(line) for line in (self.name, *self.kinds, *self.shapes)]


class Diagram:
    def __init__(self, layers: Sequence[pb.LayerParameter], shapes: Mapping[str, Sequence[int]]) -> None:
        """`shapes` is by blob name, and may lack any."""
        self._nodes: list[_Node] = []
        self._edges: list[tuple[int, int]] = []
        writer: dict[str, int] = {}
        for layer in layers:
            sources = list(dict.fromkeys(writer[name] for name in layer.bottom if name in writer))
            if sources and len(layer.bottom) == 1 and layer.bottom == layer.top:
                kinds = self._nodes[sources[0]].kinds
                kinds[1:] = [" ".join([*kinds[1:], f"+ {layer.type}"])]
                continue
            colour = next((colour for word, colour in _COLOURS.items() if word in layer.type), _OTHER_COLOUR)
            self._edges += [(source, len(self._nodes)) for source in sources]
            writer.update(dict.fromkeys(layer.top, len(self._nodes)))
            self._nodes.append(_Node(layer.name, [_describe(layer)], _top_lines(layer, shapes), colour))

    def to_dot(self) -> str:
        lines = ["digraph net {", '  node [shape=box, style="rounded,filled", fontname=monospace]']
        for index, node in enumerate(self._nodes):
            lines.append(f'  n{index} [label={dot_text(node.lines)}, fillcolor="{node.colour}"]')
        lines += [f"  n{source} -> n{target}" for source, target in self._edges]
        return "\n".join([*lines, "}", ""])

    def to_svg(self) -> str:
        sizes = [_size(node.lines) for node in self._nodes]
        layout = arrange(sizes, self._edges)
        width, height = layout.width + 2 * _MARGIN, layout.height + 2 * _MARGIN
        svg = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg")
        _set(svg, width=width, height=height, viewBox=f"{-_MARGIN} {-_MARGIN} {width:.1f} {height:.1f}")
        _set(svg, font_family="monospace", font_size=12, text_anchor="middle")
        _add(svg, "rect", x=-_MARGIN, y=-_MARGIN, width=width, height=height, fill="white")
        for (start, *pieces), tip in zip(layout.curves, layout.tips, strict=True):
            curve = f"M{_coordinates([start])} C{_coordinates(pieces)}"
            _add(svg, "path", d=curve, fill="none", stroke="#6b7280", stroke_width=1.3)
            _add(svg, "path", d=f"M{_coordinates(_arrowhead(pieces[-1], tip))} z", fill="#6b7280")
        for node, (x, y), (box_width, box_height) in zip(self._nodes, layout.centres, sizes, strict=True):
            top = y - box_height / 2
            frame = _add(svg, "rect", x=x - box_width / 2, y=top, width=box_width, height=box_height)
            _set(frame, rx=5, fill=node.colour, stroke="#6b7280")
            for index, line in enumerate(node.lines):
                text = _add(svg, "text", x=x, y=top + _PADDING + 11 + index * _LINE_HEIGHT)
                text.text = line
                if index == 0:
                    _set(text, font_weight="bold")
                elif index > len(node.kinds):
                    _set(text, fill="#4b5563")
        ElementTree.indent(svg)
        return ElementTree.tostring(svg, encoding="unicode") + "\n"


def dot_text(lines: Sequence[str]) -> str:
    """A quoted string that Graphviz shows as these lines, whatever they hold."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(_printable(line).translate(escapes) for line in lines) + '"'


def _describe(layer: pb.LayerParameter) -> str:
    if layer.HasField("convolution_param"):
        conv = layer.convolution_param
        kernel = list(conv.kernel_size) * (2 if len(conv.kernel_size) == 1 else 1)
        window = _window(kernel or [conv.kernel_h, conv.kernel_w], max([*conv.stride, conv.stride_h]))
        return f"{layer.type} {window}" + (f", {conv.group} groups" if conv.group > 1 else "")
    if layer.HasField("pooling_param"):
        pool = layer.pooling_param
        kernel = [pool.kernel_h or pool.kernel_size, pool.kernel_w or pool.kernel_size]
        window = "global" if pool.global_pooling else _window(kernel, pool.stride_h or pool.stride)
        return f"{layer.type} {pb.PoolingParameter.PoolMethod.Name(pool.pool)} {window}"
    if layer.HasField("inner_product_param"):
        return f"{layer.type} {layer.inner_product_param.num_output}"
    return layer.type


def _window(kernel: Sequence[int], stride: int) -> str:
    return "x".join(map(str, kernel)) + (f" /{stride}" if stride > 1 else "")


def _top_lines(layer: pb.LayerParameter, shapes: Mapping[str, Sequence[int]]) -> list[str]:
    lines = []
    for top in layer.top:
        parts = [] if list(layer.top) == [layer.name] else [top]
        if shapes.get(top):
            parts.append(" x ".join(map(str, shapes[top])))
        if parts:
            lines.append(": ".join(parts))
    return lines


def _printable(text: str) -> str:
    """XML cannot hold control characters, even escaped."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _size(lines: Sequence[str]) -> tuple[float, float]:
    cells = max(sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in line) for line in lines)
    return cells * _CHARACTER_WIDTH + 2 * _PADDING, len(lines) * _LINE_HEIGHT + 2 * _PADDING


def _arrowhead(base: Point, tip: Point) -> list[Point]:
    x, y = base
    across_x, across_y = (tip[1] - y) / 2, (x - tip[0]) / 2
    return [tip, (x + across_x, y + across_y), (x - across_x, y - across_y)]


def _coordinates(points: Sequence[Point]) -> str:
    return " ".join(f"{x:.1f} {y:.1f}" for x, y in points)


def _add(parent: ElementTree.Element, tag: str, **attributes: str | float) -> ElementTree.Element:
    element = ElementTree.SubElement(parent, tag)
    _set(element, **attributes)
    return element


def _set(element: ElementTree.Element, **attributes: str | float) -> None:
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), value if isinstance(value, str) else f"{round(value, 1)}")
