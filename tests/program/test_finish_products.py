"""A product that takes over the kernel after it must not write where it still reads."""

import numpy as np
import pytest

from caffepy.program import Job, Role, Tensor, Trace, dtypes
from caffepy.program.passes import finish_products
from caffepy.runtime import Runtime
from tests.support.layers import cpu

WIDTH = 200  # several panels, so that the first is stored before the last is multiplied


def adds_to_its_own_factor(t, x, w):
    t.kernel("combine", x.size, x=t.gemm(x, w), z=x, y=x, a=1, b=1)
    return x


def adds_what_its_factor_lies_in(t, x, w):
    whole, factor = t.like(x), t.like(x)
    factor.buffer.home = (whole.buffer, 0)
    t.copy(x, factor)
    return t.add(t.gemm(factor, w), whole)


@pytest.mark.parametrize("record", [adds_to_its_own_factor, adds_what_its_factor_lies_in])
def test_the_result_does_not_overwrite_a_factor(record):
    runtime, random = Runtime(cpu(), Job(cpu().target)), np.random.default_rng(0)
    values = random.standard_normal((4, WIDTH)), random.standard_normal((WIDTH, WIDTH))
    x, w = (Tensor.allocate("given", each.shape, dtypes.FLOAT32, Role.DATA) for each in values)
    t = Trace(runtime.job)
    t.keep(result := record(t, x, w))
    executable = runtime.load(finish_products.apply(t.program(), runtime.job.target))
    runtime.memory.write(x, values[0])
    runtime.memory.write(w, values[1])
    executable.run()
    np.testing.assert_allclose(executable.read(result), values[0] @ values[1] + values[0], atol=1e-3)
