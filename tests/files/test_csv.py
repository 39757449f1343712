import gzip
import re

import numpy as np
import pytest

import gpudds as gd
from gpudds.containers.files import csv_plain

pytest.importorskip("duckdb")

CLEAN = "id,zip,x\n1800000000000000001,007,1.5\n1800000000000000002,120,-2.25\n"
VALUES = {"id": [1800000000000000001, 1800000000000000002], "zip": ["007", "120"], "x": [1.5, -2.25]}


@pytest.fixture(params=["Arrow where it can", "DuckDB"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(csv_plain, "SCANNED_BYTES", 64)
    if request.param == "DuckDB":
        monkeypatch.setattr(csv_plain, "open_plain", lambda *arguments: None)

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


@pytest.mark.parametrize(
    ("text", "options", "values"),
    [
        ("a;b\n1.200;x\n3.456;y\n", {"thousands": "."}, [1200, 3456]),
        ("a;b\n1.200;x\n3.456;y\n", {"decimal": "."}, [1.2, 3.456]),
        ("a\tb\n1.200\tx\n35\ty\n", {"thousands": "."}, [1200, 35]),
        ('a,b\n"1,200.5",x\n35,y\n', {"thousands": ","}, [1200.5, 35]),
        ("a;b\n1 200,5;x\n35;y\n", {"thousands": " ", "decimal": ","}, [1200.5, 35]),
        ("Weight, kg;n\n1,5;2\n3,5;4\n", {"separator": ";", "decimal": ","}, [1.5, 3.5]),
        ("a\n1,5\n3,5\n", {"separator": ";", "decimal": ","}, [1.5, 3.5]),
        ("Report, final\na,b\n1,2\n3,4\n", {"skip_rows": 1}, [1, 3]),
    ],
)
def test_doubtful_numbers_name_the_option(read, text, options, values):
    with pytest.raises(gd.FileError, match=f"{next(iter(options))}="):
        read(text)
    assert next(iter(read(text, **options).values())) == values


def test_what_is_not_in_doubt(read):
    assert read("a,b\n1.200,02.01.2024\n3.456,1.1.2020\n") == {
        "a": [1.2, 3.456],
        "b": ["02.01.2024", "1.1.2020"],
    }
    assert read("a,b\n1,x;y\n2,z;\n")["b"] == ["x;y", "z;"]
    assert read("a\n1\n\n2\n\n") == {"a": [1, None, 2]}
    assert read("1,,3\n4,,6\n", header=False)["column2"] == [3, 6]
    assert read("a\n-999\n-999.00\n-9990\n", na_values=[-999]) == {"a": [None, None, -9990]}
    assert read("a,b\n0.1,7\n", dtypes={"a": "float", "b": "category"}) == {"a": [0.1], "b": ["7"]}
    with pytest.raises(gd.FileError, match="'1,20'"):
        read('a,b\n"1,200",x\n"1,20",y\n', thousands=",")


def test_a_type_that_changes_late(read, monkeypatch):
    monkeypatch.setattr(csv_plain, "SCANNED_BYTES", 1 << 14)
    head, days = "a,b\n" + "1,2\n" * 30_000, "a,b\n" + "1,2020-02-28\n" * 30
    assert str(read(days + "1,2020-02-29\n")["b"][-1]) == "2020-02-29"
    assert str(read(days + "1,2020-02-28 05:00\n")["b"][-1]) == "2020-02-28 05:00:00"
    assert read(days + "1,2020-02-30\n")["b"][-1] == "2020-02-30"
    assert read(head + "1,2.5\n")["b"][-1] == 2.5
    assert read(head + f"1,{2**64 - 1}\n")["b"][-1] == 2**64 - 1
    with pytest.raises(gd.FileError, match=r"column 'b' .* row 30000 .*'oops'"):
        read(head + "1,oops\n")
    with pytest.raises(gd.FileError, match="row 30000"):
        read(head + "1,1800000000000000001.0\n")
    assert read(head + "1,oops\n", dtypes={"b": "string"})["b"][-2:] == ["2", "oops"]


LATE = "n,x,s\n" + "1,0.5,a\n" * 30


@pytest.mark.parametrize(
    ("line", "last"),
    [
        ("007,1,b", ["007", 1, "b"]),
        (' 007,NA,"b, ""c""\nd"', ["007", None, 'b, "c"\nd']),
        ('"007",, NA ', ["007", None, "NA"]),
        ("+2, nan,\u00a0", [2, None, None]),
        ('2.5,1e300,5" disk', [2.5, 1e300, '5" disk']),
        (",,", [1, 0.5, "a"]),
        ("NA,NA,", [None, None, None]),
    ],
)
def test_odd_values_after_the_first_rows(read, line, last):
    assert [column[-1] for column in read(f"{LATE}{line}\n").values()] == last


@pytest.mark.parametrize("line", ["0x1F,1,b", "1,0.5%,b", '1,"1"2,b', '1,1,"b\n2,2,c\n3,3,"d"', '1,1,"b'])
def test_bad_values_after_the_first_rows(read, line):
    with pytest.raises(gd.FileError, match=r"\.csv"):
        read(f"{LATE}{line}\n")


def test_the_scan_of_quotes_follows_the_grammar(monkeypatch):
    monkeypatch.setattr(csv_plain, "SCANNED_BYTES", 128)
    field, rng = r'("([^"]|"")*"|[^",\n]*)', np.random.default_rng(0)
    pieces = ['"a,b",', "abc,", '"x""",', "1\n", '""\n', '"' + "long " * 60 + '",', '"a\nb",', '"', "z"]
    for _ in range(300):
        text = "".join(rng.choice(pieces, rng.integers(1, 60), p=[0.19] * 5 + [0.02] + [0.01] * 3))
        found = csv_plain._quotes_hold_newlines(np.frombuffer(text.encode(), np.uint8), ord(","))
        assert (found is not None) == bool(re.fullmatch(rf"{field}([,\n]{field})*", text))
        assert found is not False or "\n" not in "".join(text.split('"')[1::2])


def test_plain_files_need_no_second_reader(tmp_path, monkeypatch):
    monkeypatch.setattr("gpudds.containers.files.csv_fields.query", None)
    (tmp_path / "1.csv").write_text('title\n"n";"x";"s"\n1;0,5;"a;b"\nNA;1;c\n')
    (tmp_path / "2.csv.gz").write_bytes(gzip.compress(b"title\r\nx;n;s\r\n2;2,5;d\r\n3;4;e"))
    frame = gd.read_csv(tmp_path / "*", skip_rows=1, decimal=",", columns=["x", "n"])
    assert frame.to_arrow().to_pydict() == {"x": [0.5, 1, 2, 3], "n": [1, None, 2.5, 4]}


@pytest.mark.parametrize("text", ["", "1,2\n3,4\n", "a,b\n1,2\n3\n4,5\n", "a,b\n1,2\n3,4,5\n6,7,8\n9,9,9\n"])
def test_nothing_is_dropped_in_silence(read, text):
    with pytest.raises(gd.FileError, match=r"\.csv"):
        read(text)
