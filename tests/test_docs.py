"""The manual's examples run, and its links lead somewhere. A block fenced as `py` needs special hardware."""

import re
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support import ROOT, script_environment

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
NEEDED = ("dask", "datasketches", "duckdb", "formulaic", "matplotlib", "mpi4py", "pandas")


def name(page):
    return page.name


@pytest.mark.skipif(not all(map(find_spec, NEEDED)), reason="the examples use every extra")
@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=name)
def test_a_page_runs_from_top_to_bottom(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "page.py").write_text("\n".join(BLOCK.findall(page.read_text())))
    done = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env=script_environment(MPLBACKEND="agg", UCX_TLS="self,sm"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https:)([^)#]+)[^)]*\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
