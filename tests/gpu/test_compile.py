"""Every kernel compiles, with no GPU, to the very code that a launch would load."""

import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from types import SimpleNamespace

import pytest

import gpudds_kernels.cuda
from gpudds_kernels.cuda import compiler, gram, random
from gpudds_kernels.cuda.launch import Kernel
from tests.gpu.variants import VARIANTS

SIGNATURES = {kernel: signature for kernel, signature in VARIANTS if signature[0] == "float64*"}


def pretend_driver(patch):
    """Numba asks for the current device when it meets a device function, and makes no use of the answer."""
    device = SimpleNamespace(compute_capability=(8, 0))
    patch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)


@pytest.fixture(autouse=True)
def _no_driver_needed(monkeypatch):
    pretend_driver(monkeypatch)


def _cases():
    for kernel, signature in VARIANTS:
        # Only `multiply_add` differs before sm_80, and the input's type does not reach it.
        older = "multiply_add" in kernel.function.__code__.co_names and signature[0] in ("float64*", "int64*")
        for capability in (75, 80, 90) if older else (80, 90):
            name = f"{kernel.function.__name__}-{signature[0][:-1]}-sm_{capability}"
            yield pytest.param(kernel, signature, capability, id=name)


@pytest.mark.parametrize(("kernel", "signature", "capability"), list(_cases()))
def test_compiles_with_everything_in_registers(kernel, signature, capability):
    binary = kernel.compile(signature, capability)
    assert binary.cubin.startswith(b"\x7fELF")
    assert f"'{binary.name}' for 'sm_{capability}'" in binary.report
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", binary.report)) == {"0"}, binary.report
    if capability >= 80:
        assert int(re.search(r"(\d+) registers", binary.report)[1]) * kernel.resident <= 1 << 16


def test_every_kernel_is_listed():
    modules = iter_modules(gpudds_kernels.cuda.__path__, "gpudds_kernels.cuda.")
    values = [value for module in modules for value in vars(import_module(module.name)).values()]
    values += [item for value in values if isinstance(value, dict) for item in value.values()]
    assert {value for value in values if isinstance(value, Kernel)} == {kernel for kernel, _ in VARIANTS}


def _ptx(kernel, capability):
    return compiler.link(kernel.function, SIGNATURES[kernel], capability, kernel.threads, "ptx")[0].decode()


@pytest.mark.parametrize(("capability", "shapes"), [(75, set()), (80, {"m8n8k4"}), (90, {"m16n8k4"})])
def test_each_card_gets_its_own_product(capability, shapes):
    ptx = _ptx(gram.accumulate, capability)
    assert set(re.findall(r"mma\.sync\.aligned\.(\w+)", ptx)) == shapes
    assert not re.search(r"\b(atom|red)\.", ptx)
    # A launch passes one 64-bit value for each argument, and nothing else.
    parameters = re.search(r"\.entry [^(]+\(([^)]*)\)", ptx)[1]
    assert re.findall(r"\.param (\S+)", parameters) == [".u64"] * len(SIGNATURES[gram.accumulate])


def test_arithmetic_rounds_as_on_the_cpu():
    def multiply_then_add(x):
        x[0] = x[1] * x[2] + x[3]

    ptx = compiler.link(multiply_then_add, ["float64*"], 90, 32, "ptx")[0].decode()
    # An explicit rounding mode also stops the assembler from fusing the two.
    assert re.findall(r"\b(?:fma|mul|add)\S*\.f64", ptx) == ["mul.rn.f64", "add.rn.f64"]
    assert "approx.f64" not in _ptx(random.write_floats, 90)


def test_compiles_where_numpy_has_no_row_stack():
    script = """
import numpy, pytest
vars(numpy).pop("row_stack", None)
from tests.gpu import test_compile
test_compile.pretend_driver(pytest.MonkeyPatch())
kernel, signature = test_compile.VARIANTS[0]
assert kernel.compile(signature, 90).cubin
"""
    root = Path(__file__).parents[2]
    paths = f"import sys; sys.path[:0] = {[str(root), str(root / 'kernels')]}"
    subprocess.run([sys.executable, "-c", paths + script], check=True)
