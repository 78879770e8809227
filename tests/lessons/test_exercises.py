"""Every check accepts right answers and refuses wrong ones.

mistakes/NN.yaml gives, for each exercise's function, bodies that are `wrong`, bodies that are `right` in another way,
and the names of those mistakes from variants.py that are `harmless`, such as swapping the arguments of a cosine.
"""

import ast
import textwrap
import warnings
from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch
import yaml
from IPython.core.interactiveshell import InteractiveShell

from helpers.notebook import check
from helpers.runner.catalog import find_notebook, notebooks
from helpers.runner.course import without_solution
from tests.lessons.names import assigned, needed
from tests.lessons.variants import mistakes
from tools.previews import tagged

every_notebook = pytest.mark.parametrize("notebook", notebooks(), ids=lambda notebook: notebook.name)


def exercises(notebook):
    """What the imports define, and each exercise's name, solution, check and listed answers."""
    content, scope = nbformat.read(notebook.path, 4), {}
    exec(next(cell.source for cell in content.cells if cell.cell_type == "code"), scope)
    listed = yaml.safe_load(Path(__file__).with_name("mistakes").joinpath(f"{notebook.name[:2]}.yaml").read_bytes())
    pairs = list(zip(tagged(content, "exercise"), tagged(content, "check"), strict=True))
    assert [ast.parse(exercise.source).body[-1].name for exercise, _ in pairs] == list(listed)
    return scope, [(a.source, b.source, answers) for (a, b), answers in zip(pairs, listed.values(), strict=True)]


def passes(source, checks, scope):
    try:
        with warnings.catch_warnings(action="ignore"):
            exec(f"{source}\n{checks}", dict(scope))
    except Exception:
        return False
    return True


def with_body(solution, body):
    return solution.partition("    # BEGIN SOLUTION")[0] + textwrap.indent(body, "    ")


@every_notebook
def test_checks_refuse_plausible_mistakes(notebook):
    scope, found = exercises(notebook)
    for solution, checks, answers in found:
        assert passes(solution, checks, scope)
        accepted = {name for name, source in mistakes(solution) if passes(source, checks, scope)}
        assert accepted == set(answers.get("harmless", []))
        assert len(answers["wrong"]) >= 2
        for body in answers["wrong"]:
            with pytest.raises(AssertionError, match="(?s)Not quite.* Hint: ."):
                exec(f"{with_body(solution, body)}\n{checks}", dict(scope))


@every_notebook
def test_checks_accept_other_right_answers(notebook):
    scope, found = exercises(notebook)
    for solution, checks, answers in found:
        assert answers["right"]
        for body in answers["right"]:
            exec(f"{with_body(solution, body)}\n{checks}", dict(scope))


@every_notebook
def test_a_blank_or_an_answer_that_raises_gets_the_hint(notebook):
    scope, found = exercises(notebook)
    for solution, checks, _ in found:
        with pytest.raises(AssertionError, match="Not answered yet. Hint: ."):
            exec(f"{without_solution(solution)}\n{checks}", dict(scope))
        with pytest.raises(AssertionError, match="(?s)raised ZeroDivisionError.* Hint: ."):  # so it needs its lambda
            exec(f"{with_body(solution, '1 / 0')}\n{checks}", dict(scope))


def split_code(content):
    """The code cells of the exercises, and those of the lesson itself."""
    code = [cell for cell in content.cells if cell.cell_type == "code"]
    own = [cell for cell in code if {"exercise", "check", "solution"} & set(cell.metadata.get("tags", []))]
    return own, [cell for cell in code if cell not in own]


@every_notebook
def test_the_lesson_reads_no_name_that_an_exercise_sets(notebook):
    """So it runs with the exercises blank, and they overwrite nothing of its own."""
    own, lesson = split_code(nbformat.read(notebook.path, 4))
    set_by_exercises = {name for cell in own for name in assigned(cell.source)}
    assert {name for cell in lesson for name in needed(cell.source)} & set_by_exercises == set()


@every_notebook
def test_the_exercises_are_not_all_at_the_end(notebook):
    content = nbformat.read(notebook.path, 4)
    own, lesson = split_code(content)
    last = [cell for cell in lesson if cell not in tagged(content, "own-concept")][-1]
    assert content.cells.index(own[0]) < content.cells.index(last)


@pytest.mark.parametrize("notebook", [find_notebook(x) for x in ("00", "04", "11")], ids=lambda notebook: notebook.name)
def test_students_make_a_concept_of_their_own(notebook):
    content = nbformat.read(notebook.path, 4)
    own = tagged(content, "own-concept")
    assert own
    for cell in own:
        place = content.cells.index(cell)
        assert cell.cell_type == "code" and content.cells[place - 1].cell_type == "markdown"
        assert any(later in tagged(content, "solution") for later in content.cells[place + 1 : place + 3])


def shape(node):
    """An expression without its variables' names."""
    if isinstance(node, ast.Name):
        return "_"
    if isinstance(node, ast.AST):
        return type(node).__name__, *(shape(value) for name, value in ast.iter_fields(node) if name != "ctx")
    return tuple(map(shape, node)) if isinstance(node, list) else node


@every_notebook
def test_no_solution_stands_elsewhere_in_its_notebook(notebook):
    content = nbformat.read(notebook.path, 4)
    solutions = tagged(content, "exercise")
    others = [ast.parse(cell.source) for cell in content.cells if cell.cell_type == "code" and cell not in solutions]
    shown = {shape(node) for tree in others for node in ast.walk(tree) if isinstance(node, ast.expr)}
    for cell in solutions:
        values = [x.value for x in ast.walk(ast.parse(cell.source)) if isinstance(x, ast.Return | ast.Assign)]
        longest = max(values, key=lambda value: len(list(ast.walk(value))))
        assert shape(longest) not in shown, ast.unparse(longest)


def test_the_mistakes_are_of_every_kind():
    made = dict(mistakes("def f(a, b):\n    return a.mean(0) - b"))
    a, b, results = np.array([[1.0, 2], [5, 8]]), np.array([1.0, 0]), {}
    for name, source in made.items():
        exec(source, scope := {})
        results[name] = scope["f"](a, b).tolist()
    assert results == {
        "a.mean(0) + b": [4, 5],
        "a.sum(0)": [5, 10],
        "a.mean(1)": [0.5, 6.5],
        "swap a and b": [[-0.5, -1.5], [-4.5, -7.5]],
        "flipped sign": [-2, -5],
        "absolute value": [2, 5],
        "minus the absolute value": [-2, -5],
        "always the first answer": [2, 5],
        "always zero": [0, 0],
    }


def test_several_cases_are_marked_at_once(capsys):
    check([torch.ones(2, requires_grad=True), (1, np.zeros(3))], [[1, 1], (1, [0, 0, 0])], "")
    assert capsys.readouterr().out == "Correct.\n"
    with pytest.raises(AssertionError, match="case 2 of 2 gave 5. Hint: add"):
        check([1, 5], [1, 2], "add")
    with pytest.raises(AssertionError, match="Not answered yet"):
        check([None, None], [1, 2], "add")


def test_a_hint_comes_without_a_traceback(capsys):
    shell = InteractiveShell.instance()
    try:
        result = shell.run_cell("from helpers.notebook import check\ncheck(1, 2, 'Add one.')")
    finally:
        InteractiveShell.clear_instance()
    assert isinstance(result.error_in_exec, AssertionError)
    assert capsys.readouterr().out.strip() == "Not quite: that gave 1. Hint: Add one."
