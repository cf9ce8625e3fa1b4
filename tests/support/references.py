"""A layer case beside the same loss written in PyTorch."""

import numpy as np
import pytest

from caffepy.graph import trace_fill
from caffepy.program import Precision
from tests.support.layers import Harness, assert_close, cpu


def assert_like_torch(case, loss_of, *, values=None, gradient_factor=1):
    """`loss_of(torch, *inputs, *blobs)` is the unweighted loss. `values` replace some drawn ones."""
    torch = pytest.importorskip("torch")
    harness = Harness(case, cpu(Precision.FP64))
    harness.runtime.load(trace_fill(harness.graph)).run()
    values = harness.values() | (values or {})
    results = harness.run(values)
    tensors = {name: torch.tensor(value, requires_grad=True) for name, value in values.items()}
    loss = loss_of(torch, *tensors.values())
    (loss * harness.graph.blob("loss").loss_weight * gradient_factor).backward()
    expected = {f"gradient of {name}": x.grad.numpy() for name, x in tensors.items() if x.grad is not None}
    assert np.abs(expected["gradient of input x"]).max() > 1e-4
    assert expected.keys() == {name for name in results if name.startswith("gradient")}
    assert_close(results, expected | {"top loss": loss.detach().numpy()}, 1e-6)


def named(cases, ending):
    (case,) = (case for case in cases if case.name.endswith(f", {ending}"))
    return case
