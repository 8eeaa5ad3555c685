import runpy
from pathlib import Path

RUN = runpy.run_path(Path(__file__).parents[1] / "benchmarks" / "run.py")


def test_a_table_replaces_only_the_one_with_its_header(tmp_path):
    first, second = "| job | s |\n|---|---|\n", "| job | ms |\n|---|---|\n"
    (page := tmp_path / "page.md").write_text(f"Text.\n\n{first}| a | 1 |\n\n{second}| b | 2 |\n")
    printed = f"\n{first}| c \\1 | 3 |\n| d | 4 |\n\n| new |\n|---|\n| 5 |\n"
    assert RUN["write_tables"](printed, tmp_path) == ["| new |"]
    assert page.read_text() == f"Text.\n\n{first}| c \\1 | 3 |\n| d | 4 |\n\n{second}| b | 2 |\n"


def test_a_header_that_stands_twice_changes_nothing(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.md").write_text(old := "| job |\n|---|\n| 1 |\n")
    assert RUN["write_tables"]("| job |\n|---|\n| 2 |\n", tmp_path) == ["| job |"]
    assert {page.read_text() for page in tmp_path.iterdir()} == {old}
