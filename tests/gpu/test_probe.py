"""What users are told about their GPUs, against a mock driver."""

import subprocess
import sys
import warnings
from types import SimpleNamespace

import pytest

from gpudds.runtime import devices
from gpudds.runtime.errors import DeviceError
from gpudds_kernels.cuda import launch, probe


def _answer(value):
    return lambda *arguments: setattr(arguments[-1].contents, "value", value)


@pytest.fixture
def machine(monkeypatch, tmp_path, pretend):
    """Describe the machine. By default it has two good GPUs."""

    def describe(*, driver=True, status=0, count=2, version=13000, cards=(), visible=None, missing=None):
        def load():
            if not driver:
                raise OSError("libcuda.so.1: cannot open shared object file")
            return SimpleNamespace(
                cuInit=lambda flags: status,
                cuDeviceGetCount=_answer(count),
                cuDriverGetVersion=_answer(version),
                cuGetErrorName=_answer(b"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
            )

        for slot, (vendor, kind) in enumerate(cards):
            (tmp_path / str(slot)).mkdir()
            (tmp_path / str(slot) / "vendor").write_text(f"{vendor}\n")
            (tmp_path / str(slot) / "class").write_text(f"{kind}\n")
        patch.setattr(probe, "_load_driver", load)
        if visible is not None:
            patch.setenv("CUDA_VISIBLE_DEVICES", visible)
        if missing:
            patch.setitem(sys.modules, missing, None)

    with monkeypatch.context() as patch:
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        patch.setattr(probe, "PCI_DEVICES", tmp_path)
        patch.setattr(devices, "probe_gpus", probe.probe_gpus)
        patch.setitem(vars(pretend.cuda), "driver", SimpleNamespace(get_build_version=lambda: 13000))
        yield describe


def quietly_chosen():
    with warnings.catch_warnings(action="error"):
        return devices.usable_gpus("auto")


def test_good_gpus_are_used(machine):
    machine()
    assert quietly_chosen() == devices.usable_gpus("cuda") == ["cuda:0", "cuda:1"]


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"driver": False}, "no NVIDIA driver"),
        ({"driver": False, "cards": [("0x8086", "0x030000"), ("0x10de", "0x060400")]}, "no NVIDIA driver"),
        ({"status": 100}, "no GPU was found"),
        ({"status": 34}, "no GPU was found"),
        ({"count": 0}, "no GPU was found"),
        ({"visible": ""}, "CUDA_VISIBLE_DEVICES=''"),
        ({"visible": "-1"}, "CUDA_VISIBLE_DEVICES='-1'"),
        ({"visible": "7", "status": 100}, "CUDA_VISIBLE_DEVICES='7'"),
    ],
)
def test_with_no_gpu_auto_is_silent(machine, state, cause):
    machine(**state)
    assert quietly_chosen() == []
    with pytest.raises(DeviceError, match=cause):
        devices.usable_gpus("cuda")


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"driver": False, "cards": [("0x10de", "0x030200")]}, "no NVIDIA driver"),
        ({"status": 803}, "does not start .CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
        ({"version": 11080}, "too old: it runs CUDA 11"),
        ({"version": 12040}, r"too old.*this CuPy needs 13.*\[cuda12\]"),
        ({"missing": "cupy"}, r'CuPy cannot be imported.*pip install "\.\[cuda13\]"'),
        ({"missing": "cupy", "version": 12080}, r'pip install "\.\[cuda12\]"'),
        ({"missing": "cupy.cublas"}, r"cuBLAS cannot be imported.*pip install"),
        ({"missing": "gpudds_kernels.cuda.compiler"}, r"numba-cuda cannot be imported.*pip install"),
    ],
)
def test_with_an_unusable_gpu_auto_warns(machine, state, cause):
    machine(**state)
    with pytest.warns(UserWarning, match=f"using the CPU.*{cause}"):
        assert devices.usable_gpus("auto") == []
    with pytest.raises(DeviceError, match=cause):
        devices.usable_gpus("cuda")


def test_a_compiler_failure_is_named(machine):
    def fail(*arguments):
        raise RuntimeError("libNVVM cannot be found")

    machine()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launch, "_binary", fail)
        with pytest.raises(DeviceError, match=r"GPU 0 cannot compile or launch.*libNVVM"):
            devices.usable_gpus("cuda")


def test_one_bad_gpu_leaves_the_others(machine):
    machine(count=3)
    with pytest.warns(UserWarning, match="using the other GPUs.*GPU 2 cannot.*invalid device"):
        assert devices.usable_gpus("auto") == ["cuda:0", "cuda:1"]


def test_with_no_driver_nothing_heavy_is_imported():
    script = f"""
import sys
sys.path[:0] = {sys.path}
from gpudds_kernels.cuda import probe
def no_driver():
    raise OSError
probe._load_driver = no_driver
assert not probe.probe_gpus().usable
assert not {{"cupy", "numba", "cuda.core"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_worker_process_touches_only_its_own_card(machine, monkeypatch):
    def trial(ordinal):
        touched.append(ordinal)
        return "GPU 2 is broken" if ordinal == 2 else None

    touched = []
    machine(count=3)
    monkeypatch.setattr(probe, "_trial_problem", trial)
    assert devices.usable_gpus("auto", trial=False) == ["cuda:0", "cuda:1", "cuda:2"]
    assert [devices.own_device("auto", turn) for turn in (0, 1, 4)] == ["cuda:0", "cuda:1", "cuda:1"]
    assert touched == [0, 1, 1]
    with pytest.warns(UserWarning, match="GPU 2 is broken"):
        assert devices.own_device("cuda", 2) == "cuda:0"
