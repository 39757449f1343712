import shutil
from concurrent.futures import ThreadPoolExecutor

from tests.support import ROOT, run_script

COV = "import numpy as np, gpudds as gd; print(gd.cov(np.arange(1, 6, dtype={!r})).round(9))"


def test_eight_processes_on_an_empty_cache(tmp_path):
    def run(dtype):
        return run_script(COV.format(dtype), NUMBA_CACHE_DIR=str(tmp_path))

    dtypes = ["f8", "f4", "i8", "i2"]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, dtypes * 2)) == ["2.5"] * 8
        written = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.nbc")}
        assert list(pool.map(run, dtypes)) == ["2.5"] * 4
    assert len(written) == 4
    assert written == {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.nbc")}


def test_an_install_with_nowhere_to_write(tmp_path):
    """Files stand where the cache folders would go, since permissions do not stop root."""
    package = tmp_path / "gpudds_kernels"
    shutil.copytree(ROOT / "kernels/gpudds_kernels", package, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in ("cpu", "cuda"):
        (package / folder / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    source = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); {COV.format('f8')}"
    source += "; print(sys.modules['gpudds_kernels'].__path__[0])"
    printed = run_script(source, HOME=str(home), XDG_CACHE_HOME=str(home), NUMBA_CACHE_DIR="")
    assert printed.splitlines() == ["2.5", str(package)]
    assert not list(tmp_path.rglob("*.nbc"))
