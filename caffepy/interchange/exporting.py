"""Writes an export, and publishes it only once it has given the source net's results."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np

from caffepy import __version__, comm
from caffepy.errors import UserError
from caffepy.extras import require
from caffepy.files import atomic_path
from caffepy.graph import Graph, build_graph
from caffepy.inference.backbone import Backbone
from caffepy.interchange.model import LARGEST_FILE, Array, Model, Names, Step, Wiring
from caffepy.interchange.stock import activate_in_place, to_stock_layers
from caffepy.layer_types.forks.boxes import BoxFinder
from caffepy.net import Net
from caffepy.net.folding import Folding
from caffepy.net.loading import load_trained
from caffepy.net.preprocessing import PhotoReader, Preprocessing
from caffepy.program import Trace
from caffepy.runtime import Runtime
from caffepy.schema import pb, read_net, to_text, without_origins
from caffepy.weights import write_caffemodel

_STEPS = "resize, crop the centre to the input's size, order the channels, then (x - mean) / std * scale"
_WITHOUT_BATCH_AXIS = ("DetectionOutput", "PriorBox", "ROIPooling")  # Their nets are tried as one batch.


class Export:
    """`write_caffe` and `write_onnx` give the largest relative difference from the source net."""

    def __init__(
        self, backbone: Backbone, weights: list[str], runtime: Runtime, *, raw_input: bool, tolerance: float
    ) -> None:
        self._runtime = runtime
        self._tolerance = tolerance
        candidates = _candidate_blobs(backbone.net.layer[-1])
        # Unfolded, so that it checks the folding.
        source = Net(backbone.build(runtime.job, keep=candidates)).start(runtime)
        load_trained(source.graph, runtime, weights)
        self.preprocessing = backbone.preprocessing
        self._model = _folded_model(source.built, backbone.blob, runtime)

        (first, shape), *_ = backbone.inputs.items()
        if len(shape) < 2:
            raise UserError(
                f"blob '{backbone.blob}' comes from '{first}', whose shape {shape} is not that of a batch of "
                "samples; choose another --blob"
            )
        self._reader = PhotoReader(backbone.preprocessing, shape[1:])
        self._trials = [_trial(backbone, seed) for seed in range(2)]
        if any(step.layer.type in _WITHOUT_BATCH_AXIS for step in self._model.steps):
            self._trials = [_joined(self._trials)]
        self._expected = [
            source.predict({**inputs, first: self._reader.normalised(inputs[first])}, backbone.blob)
            for inputs in self._trials
        ]
        self._expected_candidates = [source.read(blob) for blob in candidates]
        if not np.isfinite(self._expected).all():
            raise UserError(
                f"blob '{backbone.blob}' holds NaN or infinite values on a random image, so an export "
                "cannot be checked; check the weights and the preprocessing"
            )
        if raw_input:
            self._normalise_inside()
        else:
            for inputs in self._trials:
                inputs[first] = self._reader.normalised(inputs[first])

    def write_caffe(self, caffemodel: Path, prototxt: Path) -> float:
        model = self._rewritten(for_onnx=False)
        activate_in_place(model)
        net = without_origins(model.net())
        header = [
            f"# Exported by caffepy {__version__}, with the layers of BVLC Caffe 1.0 alone.",
            f"# To prepare a photo: {_STEPS}.",
            self.preprocessing.as_comment(),
        ]
        with atomic_path(prototxt) as net_draft, atomic_path(caffemodel) as weights_draft:
            net_draft.write_text("\n".join([*header, to_text(net)]), encoding="utf-8")
            write_caffemodel(weights_draft, net, model.weights())
            written = Net(self._build(read_net(net_draft))).start(self._runtime)
            load_trained(written.graph, self._runtime, [weights_draft])
            results = [written.predict(inputs, model.output) for inputs in self._trials]
            return self._compare(results, self._expected)

    def write_onnx(self, path: Path) -> float:
        onnx, onnxruntime = require("onnx", extra="onnx"), require("onnxruntime", extra="onnx")
        from caffepy.interchange.onnx_graph import to_onnx

        rewritten = self._rewritten(for_onnx=True)
        shapes = {name: value.shape for name, value in self._build(rewritten.net()).blobs.items()}
        metadata = {"preprocessing": self.preprocessing.as_json(), "preprocessing_steps": _STEPS}
        translated = to_onnx(replace(rewritten, shapes=shapes), metadata)
        with atomic_path(path) as draft:
            model = translated.SerializeToString()
            draft.write_bytes(model)
            options = onnxruntime.SessionOptions()
            options.log_severity_level = 4
            options.intra_op_num_threads = comm.world().threads()
            # Both trials as one batch, which shows that its size is free.
            batch, last = _joined(self._trials), rewritten.net().layer[-1]
            try:
                onnx.checker.check_model(model)  # Not its path, which would have to be UTF-8.
                if names := _candidate_blobs(last):
                    translated.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
                    model = translated.SerializeToString()
                session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
                output, *candidates = session.run(None, batch)
                results = np.split(output, len(self._trials))
            except Exception as error:  # onnxruntime's errors have no common base.
                raise _mismatch(f"cannot run a batch of another size in onnxruntime ({error})") from None
            if candidates:
                return self._compare_detections(last, candidates, output)
            return self._compare(results, self._expected)

    def _rewritten(self, *, for_onnx: bool) -> Model:
        model = deepcopy(self._model)
        to_stock_layers(model, for_onnx=for_onnx)
        if sum(4 * blob.size for step in model.steps for blob in step.blobs) > LARGEST_FILE:
            raise UserError(
                "the weights would pass protobuf's limit of 2 GB; choose a --blob before the classifier"
            )
        return model

    def _build(self, net: pb.NetParameter) -> Graph:
        return build_graph(net, pb.NetState(phase=pb.TEST), self._runtime.job, keep=[self._model.output])

    def _compare_detections(self, layer: pb.LayerParameter, candidates: list[Array], rows: Array) -> float:
        """A random image may have no box, and rounding reorders boxes of nearly equal scores. So the export's
        candidates are compared with the net's, and its rows with those that its own candidates give."""
        offsets, scores, priors = candidates
        finder = BoxFinder.of(layer.detection_output_param, priors[0].size // 8)
        expected = [*self._expected_candidates, finder.find(offsets, scores, priors)[None, None]]
        pairs = zip([*candidates, rows], expected, strict=True)
        return max(self._compare([result], [wanted]) for result, wanted in pairs)

    def _compare(self, results: list[Array], expected: list[Array]) -> float:
        if results[0].shape != expected[0].shape:
            raise _mismatch(f"gives shape {results[0].shape} where the net gives {expected[0].shape}")
        largest = max(float(np.abs(expected).max()), 1e-30)
        difference = float(np.abs(np.subtract(results, expected)).max()) / largest
        if not difference <= self._tolerance:
            raise _mismatch(
                f"differs from the net by {difference:.2g} of its largest output",
                "If that is only rounding, raise --tolerance. ",
            )
        return difference

    def _normalise_inside(self) -> None:
        model, gain, mean = self._model, self._reader.gain, self._reader.mean
        raw = model.inputs[0]
        name = Names([*model.shapes, *(step.layer.name for step in model.steps)]).fresh(f"{raw}_normalised")
        Wiring(model).rename(raw, name)
        model.shapes[name] = model.shapes[raw]
        shape = mean.shape if self.preprocessing.mean_file else mean.shape[:1]
        layer = pb.LayerParameter(name=name, type="Scale", bottom=[raw], top=[name])
        layer.scale_param.bias_term, layer.scale_param.num_axes = True, len(shape)
        blobs = [np.broadcast_to(gain, mean.shape), -mean * gain]
        model.steps.insert(0, Step(layer, [blob.reshape(shape) for blob in blobs]))
        self.preprocessing = Preprocessing(self.preprocessing.resize, self.preprocessing.rgb)


def _folded_model(graph: Graph, output: str, runtime: Runtime) -> Model:
    folding, t = Folding(), Trace(runtime.job)
    graph = folding.rewrite(graph)
    folding.compute(t)
    runtime.load(t.program()).run()
    return Model.of(graph, output, runtime.memory.read)


def _candidate_blobs(last: pb.LayerParameter) -> list[str]:
    """The offsets, scores and priors from which a detector chooses its boxes. Other nets have none."""
    return last.bottom[:3] if last.type == "DetectionOutput" else []


def _trial(backbone: Backbone, seed: int) -> dict[str, Array]:
    """Random inputs: pixel values for a net that normalises them, and otherwise values of order one."""
    random = np.random.default_rng(seed)
    inputs = {name: random.random(shape, np.float32) for name, shape in backbone.inputs.items()}
    if backbone.preprocessing.changes_values:
        inputs[next(iter(inputs))] *= 255
    return inputs


def _joined(trials: list[dict[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([trial[name] for trial in trials]) for name in trials[0]}


def _mismatch(problem: str, advice: str = "") -> UserError:
    return UserError(
        f"nothing was written, because the export {problem}. {advice}If a layer fixes the batch size or "
        "mixes samples, choose a --blob before it."
    )
