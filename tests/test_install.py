"""Install the last commit into clean environments. These download packages: `make test-install`."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

ONLY_WITH = {
    "dask": "gd.use_backend('dask', workers=1); assert gd.arange(4).to_dask().sum().compute() == 6",
    "mpi": "gd.use_backend('mpi'); assert gd.arange(4).sum() == 6",
    "io": """
open('t.csv', 'w').write('a,b\\n1,2\\n3,5\\n')
gd.read_csv('t.csv').to_parquet('t.parquet')
x = gd.read_parquet('t.parquet').to_darray()
for path in ('t.zarr', 't.h5'):
    gd.save(path, x)
    assert gd.load(path).sum() == 11
""",
    "pandas": "assert gd.cov(x).to_frame().shape == (3, 3)",
    "plot": "gd.prcomp(x).biplot().figure.savefig('t.png')",
    "stream": "q = gd.stream.Quantiles(); q.update(np.arange(9.0)); assert q.quantile(0.5) == 4",
    "formula": """
import pandas
assert len(gd.glm('a ~ np.exp(b)', data=pandas.DataFrame(x, columns=list('abc'))).coef) == 2
""",
    **dict.fromkeys(
        ["cuda12", "cuda13"],
        """
import types
from gpudds_kernels.cuda import partials
import numba.cuda.dispatcher
numba.cuda.dispatcher.get_current_device = lambda: types.SimpleNamespace(compute_capability=(8, 0))
assert partials.add_groups.compile(('float64*', 'int64', 'int64', 'float64*'), 90).cubin
assert gd.cov(x).shape == (3, 3)
""",
    ),
}
START = "import numpy as np, gpudds as gd\nx = np.random.default_rng(0).normal(size=(20, 3))\n"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run("git", "clone", ROOT, folder / "clone")
    run(sys.executable, "-m", "uv", "build", "--wheel", "--out-dir", folder, folder / "clone")
    return next(folder.glob("*.whl"))


@pytest.fixture
def installed(tmp_path):
    """`installed(*requirements)` gives a function that runs the new environment's Python."""

    def install(*requirements):
        python = tmp_path / "env/bin/python"
        run(sys.executable, "-m", "uv", "venv", "--python", sys.executable, tmp_path / "env")
        run(sys.executable, "-m", "uv", "pip", "install", "--python", python, *requirements)
        clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return lambda *arguments: run(python, *arguments, cwd=tmp_path, env={**clean, "UCX_TLS": "self,sm"})

    return install


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_with_no_extras(installed, wheel, source):
    python = installed(wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    assert "2.1693" in python("-m", "gpudds", "demo")
    assert str(ROOT) not in python("-c", "import gpudds_kernels; print(gpudds_kernels.__file__)")


@pytest.mark.parametrize("extra", ONLY_WITH)
def test_an_extra_works_alone(installed, wheel, extra):
    python = installed(f"{wheel}[{extra}]", *["mpich"] * (extra == "mpi"))
    assert python("-c", f"{START}{ONLY_WITH[extra]}\nprint('done')").endswith("done\n")
