import gzip
import json
import sys
from datetime import date

import pyarrow
import pyarrow.parquet
import pytest
from openpyxl import Workbook

from metaopt.errors import InputError
from metaopt.tasks import files, iter_rows, limits, read_rows

COLUMNS = ["input", "expected"]
CLEAN = [{"input": "Bond, né?", "expected": "007"}, {"input": 'a;\n"b"', "expected": "1,5"}]
BODY = '"Bond, né?",007\n"a;\n""b""","1,5"\n'
LINES = "\n".join(map(json.dumps, CLEAN))
SAVED = {
    "clean.csv": f"input,expected\n{BODY}",
    "windows.CSV": f"\ufeffinput,expected\n{BODY}".replace("\n", "\r\n"),
    "header.csv": f" INPUT , Expected\u00a0\n{BODY}",
    "title.csv": f"Tasks, May\n,\nOwner: us\n\ninput,expected\n\n{BODY},\n",
    "padded.csv": 'input,expected,,\n"Bond, né?",007,,\n"a;\n""b""","1,5",,\n',
    "semicolons.csv": 'sep=;\ninput;expected\nBond, né?;007\n"a;\n""b""";1,5',
    "spaced.csv": 'input, expected\n"Bond, né?", 007\n"a;\n""b""", "1,5"\n',
    "tabs.tsv": 'input\texpected\nBond, né?\t007\n"a;\n""b"""\t1,5\n',
    "lines.jsonl": f"\ufeff\n{LINES}\n \n".replace("\n", "\r\n").replace("input", " Input"),
    "lines.json": LINES,
    "list.json": "\ufeff" + json.dumps(CLEAN, indent=1),
    "wrapped.json": json.dumps({"version": 1, "tasks": CLEAN}),
    "lines.jsonl.gz": gzip.compress(f"\ufeff{LINES}".encode()),
    "clean.csv.GZ": gzip.compress(f"input,expected\n{BODY}".encode()),
    "list.yaml": '- {input: "Bond, né?", expected: 007}\n'
    '- input: |-\n    a;\n    "b"\n  expected: 1,5',
}
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def save(folder, name, text):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def values(path, columns=COLUMNS):
    return [row.values for row in read_rows(path, columns=columns)]


def workbook(**sheets):
    book = Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name):
    assert values(save(tmp_path, name, SAVED[name])) == CLEAN


def test_a_row_is_numbered_as_a_spreadsheet_shows_it(tmp_path):
    path = save(tmp_path, "t.csv", f"Title\n\ninput,expected\n{BODY}last,1")
    assert [row.where for row in read_rows(path, columns=COLUMNS)] == [
        f"{path}, row {number}" for number in (4, 5, 6)
    ]


def test_the_header_is_found_without_knowing_the_columns(tmp_path):
    path = save(tmp_path, "t.csv", "Scores, May\n;a;b\nx;0,5;1\ny;0,25;\n")
    assert values(path, ())[0] == {"column 1": "x", "a": "0,5", "b": "1"}


def test_rows_that_are_left_out_are_named(tmp_path, caplog):
    path = save(tmp_path, "t.csv", "a,1\ninput,expected\nb,2\ninput,expected\nc,3\n")
    assert [row["input"] for row in values(path)] == ["b", "c"]
    assert "left out row 1" in caplog.text
    assert "row 4: left out" in caplog.text


def test_a_long_cell_is_read_whole(tmp_path):
    assert values(save(tmp_path, "t.csv", "input\n" + "x" * 500_000)) == [{"input": "x" * 500_000}]


def test_rows_arrive_before_the_file_is_read_to_its_end(tmp_path):
    assert next(iter_rows(save(tmp_path, "t.jsonl", LINES + "\nbroken"))).values == CLEAN[0]


def test_a_workbook_gives_cells_as_they_were_typed(tmp_path, caplog):
    cells = ["007", 7, 0.25, date(2024, 2, 1), 0.1 + 0.2, True, None]
    rows = [["Title"], [], ["Input ", "EXPECTED"], *[["q", cell] for cell in cells]]
    book = workbook(notes=[["Read me"]], tasks=rows)
    book["tasks"]["B5"].number_format = "000"
    book["tasks"]["B6"].number_format = "0%"
    book.save(tmp_path / "t.xlsx")
    typed = [row["expected"] for row in values(tmp_path / "t.xlsx")]
    assert typed == ["007", "007", "25%", "2024-02-01", 0.3, True, ""]
    assert "left out 'notes'" in caplog.text


def test_a_merged_cell_belongs_to_each_of_its_rows(tmp_path):
    book = workbook(tasks=[["Title"], ["input", "group"], ["a", "g"], ["b"], ["c"]])
    book["tasks"].merge_cells("A1:B1")
    book["tasks"].merge_cells("B3:B4")
    book.save(tmp_path / "t.xlsx")
    assert [row["group"] for row in values(tmp_path / "t.xlsx")] == ["g", "g", ""]


def test_spaces_that_belong_to_a_value_stay(tmp_path):
    path = save(tmp_path, "t.csv", "input,expected\n a ,  b\n")
    assert values(path) == [{"input": " a ", "expected": "  b"}]


def test_a_damaged_workbook_is_refused(tmp_path):
    workbook(tasks=[COLUMNS, [1, 2]]).save(tmp_path / "t.xlsx")
    name = b"xl/workbook.xml"
    damaged = (tmp_path / "t.xlsx").read_bytes().split(name, 1)
    path = save(tmp_path, "t.xlsx", damaged[0] + name + b"\xff" + damaged[1][1:])
    with pytest.raises(InputError, match="not a readable workbook"):
        values(path)


def test_two_sheets_of_tasks_are_ambiguous(tmp_path):
    workbook(a=[COLUMNS, [1, 2]], b=[COLUMNS, [3, 4]]).save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=r"several sheets.*'a', 'b'"):
        values(tmp_path / "t.xlsx")


def test_parquet_gives_json_values(tmp_path):
    rows = [{"Input": {"on": date(2024, 2, 1)}, "expected": [1, 2]}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "t.parquet")
    assert values(tmp_path / "t.parquet") == [{"input": {"on": "2024-02-01"}, "expected": [1, 2]}]


def test_parquet_names_the_package_that_it_needs(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match="pip install pyarrow"):
        values(save(tmp_path, "t.parquet", ""))


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("t.csv", "input,expected\na,1\nb, c,2\n", "row 3: 3 cells"),
        ("t.csv", 'input,expected\na,1\n"b,2\nc,3\n', "row 3: .*quote"),
        ("t.csv", "Input,INPUT\na,b\n", "row 1: two columns"),
        ("t.csv", "input\ncafés".encode("cp1252"), "not UTF-8.*caf"),
        ("t.json", "[]".encode("utf-16"), "not UTF-8"),
        ("t.jsonl", '{"input": 1}\n\n{"input": \n', "line 3: not valid JSON"),
        ("t.jsonl", '{"input": 1}\n[1]\n', "line 2: each row should be an object"),
        pytest.param("t.jsonl", "[" * 100_000, "line 1: nested deeper", id="deep"),
        ("t.json", '[{"input": 1},\n]', "not valid JSON.*line 2"),
        ("t.json", '{"a": [{"input": 1}], "b": [{"input": 2}]}', "several lists"),
        ("t.json", '{"input": {"0": "a"}, "expected": {"0": "b"}}', "list of rows"),
        ("t.xlsx", "input,expected", "not a readable workbook"),
        ("t.parquet", "input,expected", "not a Parquet file"),
        ("t.jsonl.gz", LINES, "not a whole gzip file"),
        pytest.param("t.jsonl.gz", gzip.compress(LINES.encode())[:-9], "not a whole", id="cut"),
        ("t.yaml", "- input: a\n b: [", "not valid YAML.*line 2"),
        ("t.yaml", "- input: !!python/name:os.system", "not valid YAML"),
        pytest.param("t.yaml", "- " * 100_000, "nested deeper", id="deep YAML"),
        pytest.param("t.yaml", BOMB, "unfolds to over 2 GB", id="aliases"),
        ("t.xls", "", "ending in one of"),
    ],
)
def test_a_bad_file_is_refused_with_its_place_and_cause(tmp_path, name, text, words):
    with pytest.raises(InputError, match=f"{name}.*{words}"):
        values(save(tmp_path, name, text))


def test_a_missing_file_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        values(tmp_path / "t.csv")


def test_files_and_rows_past_the_limits_are_refused(tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 2 GB"):
        values(tmp_path / "huge.csv")
    monkeypatch.setattr(files, "MAX_ROW_CHARACTERS", 20)
    with pytest.raises(InputError, match="line 1: over the limit"):
        values(save(tmp_path, "t.jsonl", LINES))


def test_a_workbook_is_measured_unpacked(tmp_path, monkeypatch):
    workbook(a=[["x" * 30_000]]).save(tmp_path / "t.xlsx")
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 20_000)
    assert (tmp_path / "t.xlsx").stat().st_size < 20_000
    with pytest.raises(InputError, match="over the limit"):
        values(tmp_path / "t.xlsx")
