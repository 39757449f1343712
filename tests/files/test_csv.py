import pytest

import gpudds as gd

pytest.importorskip("duckdb")

CLEAN = "id,zip,x\n1800000000000000001,007,1.5\n1800000000000000002,120,-2.25\n"
VALUES = {"id": [1800000000000000001, 1800000000000000002], "zip": ["007", "120"], "x": [1.5, -2.25]}


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (path := tmp_path / "it's [a] *.csv").write_bytes(text.encode())
        return gd.read_csv(path, **options).to_arrow().to_pydict()

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", "\n,,\n"),
    ],
)
def test_dialects(read, text):
    assert read(text) == VALUES


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Results\n" + CLEAN, {"skip_rows": 1}),
        ("Results,,\n" + CLEAN, {"skip_rows": 1}),
        (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
    ],
)
def test_an_ambiguous_file_names_the_option(read, text, options):
    with pytest.raises(gd.FileError, match=f"{next(iter(options))}="):
        read(text)
    assert read(text, **options) == VALUES


def test_a_type_that_changes_late(read):
    head = "a,b\n" + "1,2\n" * 30_000
    assert read(head + "1,2.5\n")["b"][-1] == 2.5
    assert read(head + f"1,{2**64 - 1}\n")["b"][-1] == 2**64 - 1
    with pytest.raises(gd.FileError, match=r"column 'b' .* row 30000 .*'oops'"):
        read(head + "1,oops\n")
    with pytest.raises(gd.FileError, match="row 30000"):
        read(head + "1,1800000000000000001.0\n")
    assert read(head + "1,oops\n", dtypes={"b": "string"})["b"][-2:] == ["2", "oops"]


@pytest.mark.parametrize("text", ["", "1,2\n3,4\n", "a,b\n1,2\n3\n4,5\n", "a,b\n1,2\n3,4,5\n6,7,8\n9,9,9\n"])
def test_nothing_is_dropped_in_silence(read, text):
    with pytest.raises(gd.FileError, match=r"\.csv"):
        read(text)
