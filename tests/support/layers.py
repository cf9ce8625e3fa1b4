"""The harness that every layer case goes through, on any device."""

import importlib
import pkgutil
import zlib
from dataclasses import dataclass, replace

import numpy as np

from caffepy.devices import DeviceRequest, open_device
from caffepy.graph import NetTracer, build_graph, optimize
from caffepy.graph.gradients import Gradients, learned_parameters
from caffepy.program import Job, Precision, Role, Tensor
from caffepy.runtime import Runtime
from caffepy.schema import parse_net, pb


@dataclass(frozen=True)
class Case:
    name: str
    layers: str  # prototxt
    inputs: dict  # top name -> a shape, to be filled with normal values, or an array
    phase: int = pb.TRAIN
    in_caffe: bool = True  # BVLC Caffe 1.0 has these layers, and gives these values
    has_backward: bool = True
    true_gradient: bool = True  # backward is the derivative of forward
    force_backward: bool = True
    blob_bound: float = 1  # learned blobs are drawn between minus and plus this

    @property
    def prototxt(self):
        shapes = (
            np.shape(value) if isinstance(value, np.ndarray) else value for value in self.inputs.values()
        )
        tops = "".join(f' top: "{name}"' for name in self.inputs)
        dims = "".join(" shape {" + "".join(f" dim: {n}" for n in shape) + " }" for shape in shapes)
        source = f'layer {{ name: "input" type: "Input"{tops} input_param {{{dims} }} }}\n' if tops else ""
        return f"force_backward: {self.force_backward:d}\n{source}{self.layers}"

    def draw(self, what, shape, low=None, high=None):
        random = np.random.RandomState(zlib.crc32(f"{self.name} {what}".encode()))  # a frozen stream
        values = random.standard_normal(shape) if low is None else random.uniform(low, high, shape)
        return np.asarray(values, np.float32).astype(np.float64)


def layer(kind, fields="", bottoms="x", tops="y", name=None):
    """One layer's prototxt. Bottoms and tops are separated by spaces."""
    ends = [f'bottom: "{each}"' for each in bottoms.split()] + [f'top: "{each}"' for each in tops.split()]
    return f'layer {{ name: "{name or kind}" type: "{kind}" {" ".join(ends)} {fields} }}\n'


def unforced(case, learns_x=True):
    """For layers on which Caffe aborts under force_backward, as it then asks for the gradient of an index.
    A learned bias takes the gradient of x instead, from a loss on y."""
    loss = layer("Power", "power_param { power: 2 } loss_weight: 0.5", "y", "loss")
    loss *= "Loss" not in case.layers
    bias = layer("Bias", "bias_param { axis: 0 num_axes: -1 }", "source", "x") * learns_x
    inputs = {"source" if learns_x and name == "x" else name: value for name, value in case.inputs.items()}
    return replace(case, layers=bias + case.layers + loss, inputs=inputs, force_backward=False)


def labels(shape, classes):
    return np.random.RandomState(classes).randint(0, classes, shape).astype(np.float64)


def cases_by_module():
    from tests.layers import cases

    names = [module.name for module in pkgutil.iter_modules(cases.__path__)]
    return {name: importlib.import_module(f"{cases.__name__}.{name}").CASES for name in names}


def all_cases():
    return [case for cases in cases_by_module().values() for case in cases]


def cpu(precision=Precision.FP32):
    return open_device(DeviceRequest("cpu", precision=precision, threads=2))


class Harness:
    """A case's forward and backward pass as one planned program.

    Values are named "input x", "blob layer/0" and "seed y" (an output's gradient). Results are
    "top y", "blob layer/0" (after the pass) and "gradient of " followed by a value's name."""

    def __init__(self, case, device, *, passes=True, reuse=True):
        self.case = case
        job = Job(device.target, seed=1)
        self.runtime = Runtime(device, job)
        graph = build_graph(parse_net(case.prototxt), pb.NetState(phase=case.phase), job)
        self.graph = graph = optimize(graph) if passes else graph
        tracer = NetTracer(graph)
        tracer.exact.clear()  # or a case with no product in it would never run in bfloat16
        tracer.forward()
        sources = {value.name: value for value in graph.nodes[0].tops} if case.inputs else {}
        self._values = {f"input {name}": tracer.values[value] for name, value in sources.items()}
        self._values |= {f"blob {each.name}": each.data for each in graph.parameters}
        self._results = {f"top {value.name}": tracer.values[value] for value in graph.outputs}
        self._results |= {f"blob {each.name}": each.data for each in graph.parameters}
        if case.has_backward:
            self._trace_backward(tracer, sources)
        self._loss = tracer.loss()
        for tensor in (self._loss, *self._results.values()):
            tracer.trace.keep(tensor)
        self.executable = self.runtime.load(tracer.program(), reuse=reuse)

    def values(self):
        case, values = self.case, {}
        learned = (-case.blob_bound, case.blob_bound)
        positive = {f"blob {each.name}" for each in self.graph.parameters if each.is_statistic}
        for name, tensor in self._values.items():
            kind, _, own_name = name.partition(" ")
            if kind == "input" and isinstance(case.inputs[own_name], np.ndarray):
                values[name] = case.inputs[own_name].astype(np.float64)
            else:
                bounds = (0.5, 1.5) if name in positive else learned if kind == "blob" else ()
                values[name] = case.draw(name, tensor.shape, *bounds)
        return values

    def run(self, values=None):
        for name, array in (self.values() if values is None else values).items():
            self.runtime.memory.write(self._values[name], array)
        self.executable.run()
        self.runtime.check_errors()
        return {name: self.executable.read(tensor) for name, tensor in self._results.items()}

    def objective(self, values):
        """The scalar whose gradients backward gives."""
        results = self.run(values)
        seeded = (
            np.sum(values[name] * results[f"top {name[5:]}"]) for name in values if name.startswith("seed ")
        )
        return float(self.executable.read(self._loss) + sum(seeded))

    def _trace_backward(self, tracer, sources):
        t = tracer.trace
        for value in self.graph.outputs:
            if not value.loss_weight:
                seed = self._values[f"seed {value.name}"] = Tensor.allocate(
                    "seed", value.shape, t.real, Role.DATA
                )
                tracer.gradients[value] = t.cast(seed, tracer.values[value].dtype)
        stored = {
            each: Tensor.allocate("gradient", (each.data.size,), t.real, Role.GRADIENT).strided(
                each.data.shape, each.data.strides
            )
            for each in learned_parameters(self.graph)
        }
        tracer.backward(Gradients(self.graph, stored))
        self._results |= {f"gradient of blob {each.name}": tensor for each, tensor in stored.items()}
        for name, value in sources.items():
            if value in tracer.gradients:
                self._results[f"gradient of input {name}"] = tracer.gradients[value]


def assert_close(actual, expected, tolerance):
    """Each expected array is matched to `tolerance` times its largest magnitude. A NaN never matches."""
    assert expected
    for name, wanted in expected.items():
        got = actual.get(name, np.zeros_like(wanted)) if name.startswith("gradient") else actual[name]
        assert got.shape == wanted.shape, name
        bound = tolerance * max(np.abs(wanted).max(initial=0), 0.01)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=bound, equal_nan=False, err_msg=name)
