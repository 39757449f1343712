import numpy as np

from gpudds import cli
from gpudds_kernels import operations


def test_demo(capsys):
    assert cli.main(["demo"]) == 0
    printed = capsys.readouterr().out
    # 2.1693 is the first deviation of the scaled wine data.
    for expected in ("backend", "2.1693", "alcohol", "shape=(240000, 70)", " ms", "95% interval"):
        assert expected in printed


def test_check_passes_and_notices_a_wrong_kernel(capsys, monkeypatch):
    assert cli.main(["check"]) == 0
    assert "cpu: projection: ok" in capsys.readouterr().out
    monkeypatch.setattr(operations, "triangular_factor", lambda x: np.eye(x.shape[1]))
    assert cli.main(["check"]) == 1
    assert "cpu: Householder QR: WRONG" in capsys.readouterr().out
