"""The real NVRTC compiles every kernel, for GPUs that are not here."""

import re
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from caffepy import kernels
from caffepy.devices.base import kernel_arguments
from caffepy.devices.cuda import compiler, libraries, tailoring
from caffepy.devices.cuda.cache import cached
from caffepy.devices.cuda.patches import kernel_op
from caffepy.program.dtypes import BFLOAT16, FLOAT32, FLOAT64
from tests.support.cuda.fixtures import needs_wheels

pytestmark = needs_wheels
HEADERS = sorted({signature.header for signature in kernels.signatures().values()})
# The assembler spills a word or two by choice, to fit more threads. Beyond this it is short of registers.
TOLERATED_SPILL = 32


def remarks(unit, capability, *extra):
    nvrtc, text = libraries.cupy().nvrtc, unit.source()
    flags = [*compiler.options(unit.dtype, capability), "--ptxas-options=-v", *extra]

    def compile_it():
        binary, log = compiler.compile_source(nvrtc, text, unit.header.name, flags)
        assert binary.startswith(b"\x7fELF")
        return log.encode()

    return cached(f"{nvrtc.getVersion()} {flags} {text}", ".log", compile_it).decode()


def spills(log):
    found = re.findall(r"properties for cp_(\w+)\n.* (\d+) bytes spill stores", log)
    return {name: int(nbytes) for name, nbytes in found}


@pytest.mark.slow
@pytest.mark.parametrize("header", HEADERS, ids=lambda header: header.name)
def test_every_kernel_compiles_for_sm_80_and_sm_90(header):
    builds = [(FLOAT32, 80), (FLOAT32, 90), (BFLOAT16, 80), (BFLOAT16, 90), (FLOAT64, 90)]
    with ThreadPoolExecutor(2) as pool:
        logs = list(pool.map(lambda build: remarks(compiler.Unit(header, build[0]), build[1]), builds))
    names = {name for name, signature in kernels.signatures().items() if signature.header == header}
    for (dtype, capability), log in zip(builds, logs, strict=True):
        assert names <= spills(log).keys()
        for name, nbytes in spills(log).items():
            if nbytes > TOLERATED_SPILL and dtype != FLOAT64:
                warnings.warn(f"{name} spills {nbytes} bytes as {dtype} on sm_{capability}", stacklevel=1)


# How each skeleton calls a kernel `k` for the index `i`. The loops of a Rows kernel are its own.
CALLS = {
    "Map": "k.at(i)",
    "Grid": "k.at(k.locate_row(0), k.load_column(i))",
    "Sums": "k.at(0, k.load_column(i), (Value<decltype(i)>*)nullptr)",
}


@pytest.mark.slow
@pytest.mark.parametrize("header", HEADERS, ids=lambda header: header.name)
def test_the_kernels_that_say_by_element_are_those_that_take_no_lanes(header):
    checks = [
        f"FN void check(const struct {each.name}& k) {{"
        f"  auto call = [&](auto i) -> decltype({CALLS[each.skeleton]}) {{}};"
        f'  static_assert((CP_WIDTH(call) == 1) == {int(each.by_element)}, "ByElement of {each.name}"); }}\n'
        for each in kernels.signatures().values()
        if each.header == header and each.skeleton in CALLS
    ]
    declarations = re.sub(
        r"^CP_(Map|Grid|Rows|Sums)\(.*", "", compiler.Unit(header, FLOAT32).source(), flags=re.M
    )
    text = f"{declarations}namespace cp {{ {''.join(checks)} }}"
    compiler.compile_source(libraries.cupy().nvrtc, text, header.name, compiler.options(FLOAT32, 90))


def test_a_spill_is_noticed(monkeypatch):
    source = compiler.Unit.source
    monkeypatch.setattr(
        compiler.Unit, "source", lambda unit: source(unit).replace("bounds__(threads)", "bounds__(1024, 2)")
    )
    unit = compiler.Unit(kernels.signature("affine_backward_sums").header, BFLOAT16)
    assert spills(remarks(unit, 90))["affine_backward_sums"] > TOLERATED_SPILL


def tailored(name, dtype, **arguments):
    op = kernel_op(name, dtype, count=1 << 20, rows=1 << 12, cols=1 << 8, **arguments)
    return compiler.Unit(
        op.signature.header, dtype, name, tailoring.known_facts(op, kernel_arguments(op, None))
    )


@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16], ids=str)
def test_a_tailored_kernel_moves_only_16_bytes_at_a_time(dtype):
    nvrtc = libraries.cupy().nvrtc
    unit = tailored("affine_forward", dtype, x=256, residual=512, a=1024, b=2048, y=4096, activated=1)
    program = nvrtc.createProgram(unit.source(), "affine.h", [], [])
    nvrtc.compileProgram(program, compiler.options(dtype, 90))
    accesses = re.findall(r"\b(ld|st)\.global\S*?(\.v4)?\.[ufb]\d+ ", nvrtc.getPTX(program).decode())
    assert set(accesses) == {("ld", ".v4"), ("st", ".v4")}


def test_a_row_of_the_backward_sums_loads_each_operand_once():
    nvrtc = libraries.cupy().nvrtc
    pointers = dict.fromkeys(["x", "residual", "dy", "dz", "a", "b", "slope", "mean", "correction"], 256)
    unit = tailored("affine_backward_sums", BFLOAT16, activated=1, **pointers)
    program = nvrtc.createProgram(unit.source(), "affine.h", [], [])
    nvrtc.compileProgram(program, compiler.options(BFLOAT16, 90))
    blocks = re.split(r"^\$L\w+:", nvrtc.getPTX(program).decode(), flags=re.M)
    row_loop = next(block for block in blocks if "st.global" in block)
    assert re.findall(r"\b(ld|st)\.global", row_loop) == ["ld", "ld", "ld", "st"]  # x, residual, dy; dz


@pytest.mark.slow
def test_every_kernel_compiles_when_tailored():
    def compiles(name):
        fields = kernels.signature(name).arguments
        given = {key: 256 for key, field in fields.items() if field.access or field.type == "i64"}
        unit = tailored(
            name, BFLOAT16, **{key: given[key] for key in given.keys() - {"count", "rows", "cols"}}
        )
        return not unit.facts or name in spills(remarks(unit, 90))

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(compiles, kernels.signatures()))
