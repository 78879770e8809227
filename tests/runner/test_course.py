import re

import nbformat
import pytest

from helpers.base.files import PROJECT
from helpers.runner.catalog import notebooks
from helpers.runner.cli import main

NAMES = [notebook.path.name for notebook in notebooks()]


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    out = tmp_path_factory.mktemp("course")
    assert main(["course", str(out)]) == 0
    return out


def exercises(path):
    """What the imports define, and pairs of an exercise and its check."""
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    code, scope = [cell for cell in notebook.cells if cell.cell_type == "code"], {}
    exec(code[0].source, scope)
    tagged = ([cell.source for cell in code if tag in cell.metadata.get("tags", [])] for tag in ("exercise", "check"))
    return scope, list(zip(*tagged, strict=True))


@pytest.mark.parametrize("name", NAMES)
def test_solutions_pass_their_checks(course, name, capsys):
    scope, pairs = exercises(course / "instructor" / name)
    assert pairs
    for solution, checks in pairs:
        exec(f"{solution}\n{checks}", scope)
        assert "Correct." in capsys.readouterr().out


@pytest.mark.parametrize("name", NAMES)
def test_blanks_fail_with_a_hint(course, name):
    scope, pairs = exercises(course / "student" / name)
    assert pairs
    for blank, checks in pairs:
        assert "return" not in blank
        with pytest.raises(AssertionError, match="Not answered yet. Hint: ."):
            exec(f"{blank}\n{checks}", scope)
    text = (course / "student" / name).read_text()
    assert not re.search("SOLUTION|[*]Answer|output_type", text)


@pytest.mark.parametrize("name", NAMES)
def test_only_a_students_own_cells_may_fail(course, name):
    for cell in nbformat.read(course / "student" / name, 4).cells:
        tags = set(cell.metadata.get("tags", []))
        assert ("raises-exception" in tags) == bool(tags & {"exercise", "check", "own-concept"})
    assert "raises-exception" not in (course / "instructor" / name).read_text()


@pytest.mark.parametrize("name", NAMES)
def test_a_student_gets_the_opening_picture_and_no_solution(course, name):
    student, instructor = (nbformat.read(course / folder / name, 4) for folder in ("student", "instructor"))
    assert student.cells[1].attachments["finding"] == instructor.cells[1].attachments["finding"]
    manual = [path.read_text("utf-8") for path in (course / "docs").rglob("*") if path.suffix in (".md", ".py")]
    handed_out = " ".join(" ".join([*(cell.source for cell in student.cells), *manual]).split())
    solutions = [cell.source for cell in instructor.cells if "solution" in cell.metadata.get("tags", [])]
    for cell in instructor.cells:
        solutions += re.findall("# BEGIN SOLUTION(.*?)# END SOLUTION", cell.source, re.DOTALL)
    assert len(solutions) >= 2 and not [x for x in solutions if " ".join(x.split()) in handed_out]


def test_each_folder_has_the_whole_manual(course):
    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("[!.]*.*") if path.suffix != ".pyc"}

    assert files(course / "docs") == files(PROJECT / "docs")
    for_jupyter = {path.with_suffix(".ipynb") if path.suffix == ".md" else path for path in files(PROJECT / "docs")}
    assert files(course / "student/docs") == files(course / "instructor/docs") == for_jupyter
    assert (course / "student/docs/stripes.jpg").read_bytes() == (PROJECT / "docs/stripes.jpg").read_bytes()


def test_a_page_as_a_notebook_is_valid_and_has_every_word(course):
    for page in PROJECT.glob("docs/*.md"):
        notebook = nbformat.read(course / f"student/docs/{page.stem}.ipynb", 4)
        nbformat.validate(notebook)
        n_words = len(page.read_text("utf-8").split())
        assert sum(len(re.sub("<a id=", "", x.source).split()) for x in notebook.cells) == n_words


@pytest.mark.parametrize(("command", "folder"), [("init", "."), ("course", "student")])
def test_copies_spare_earlier_work(tmp_path, command, folder, capsys):
    assert main([command, str(tmp_path)]) == main([command, str(tmp_path)]) == 0
    first, last = (tmp_path / folder / name for name in (NAMES[0], NAMES[-1]))
    first.unlink()
    last.write_text("my work")
    assert main([command, str(tmp_path)]) == 2 and last.name in capsys.readouterr().err
    assert last.read_text() == "my work" and not first.exists()
