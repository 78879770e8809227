"""Plausible mistakes, made from an exercise's solution."""

import ast
import copy
import itertools

OPPOSITES = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult, ast.BitAnd: ast.BitOr}
OPPOSITES |= {ast.BitOr: ast.BitAnd, ast.And: ast.Or, ast.Or: ast.And, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq}
OPPOSITES |= {ast.Gt: ast.Lt, ast.Lt: ast.Gt, ast.GtE: ast.LtE, ast.LtE: ast.GtE}
REDUCTIONS = {"mean", "sum", "std", "var", "max", "min", "amax", "amin", "argmax", "argmin", "any", "all", "softmax"}
CONFUSED = {"mean": "sum", "sum": "mean", "max": "min", "min": "max", "argmax": "argmin", "argmin": "argmax"}
CONFUSED |= {"any": "all", "all": "any", "std": "var", "var": "std"}


def slips(node):
    """What one might write in place of this expression."""
    if isinstance(node, ast.BinOp | ast.BoolOp) and type(node.op) in OPPOSITES:
        yield changed(node, op=OPPOSITES[type(node.op)]())
    if isinstance(node, ast.Compare) and type(node.ops[0]) in OPPOSITES:
        yield changed(node, ops=[OPPOSITES[type(node.ops[0])](), *node.ops[1:]])
    if isinstance(node, ast.UnaryOp) and not isinstance(node.operand, ast.Constant):
        yield node.operand
    if isinstance(node, ast.Call):
        name = getattr(node.func, "attr", None)
        if name in CONFUSED:
            yield changed(node, func=changed(node.func, attr=CONFUSED[name]))
        if name in REDUCTIONS and node.args:
            yield from (changed(node, args=[*node.args[:-1], axis]) for axis in other_axes(node.args[-1]))
        for i, keyword in enumerate(node.keywords):
            for axis in other_axes(keyword.value) if keyword.arg in ("axis", "dim") else []:
                yield changed(
                    node, keywords=[*node.keywords[:i], changed(keyword, value=axis), *node.keywords[i + 1 :]]
                )


def other_axes(node):
    return [ast.Constant(x) for x in {"0": [1], "1": [0], "2": [1], "-1": [0], "-2": [-1]}.get(ast.unparse(node), [])]


def changed(node, **fields):
    new = copy.copy(node)
    vars(new).update(fields)
    return new


def replaced(tree, old, new):
    return copy.deepcopy(tree, {id(old): new})


def mistakes(source):
    """Each one's name, and the source with that mistake in its last function."""
    tree = ast.parse(source)
    function = tree.body[-1]
    for node in (node for statement in function.body for node in ast.walk(statement)):
        for slip in slips(node):
            yield ast.unparse(slip), ast.unparse(replaced(tree, node, slip))

    name, arguments = function.name, [argument.arg for argument in function.args.args]
    for a, b in itertools.combinations(arguments, 2):
        swap = ast.parse(f"{a}, {b} = {b}, {a}").body
        yield f"swap {a} and {b}", ast.unparse(replaced(tree, function, changed(function, body=swap + function.body)))

    def wrapped(result):
        wrapper = f"def {name}(*a, **k):\n    _seen.append(_right(*a, **k))\n    return {result}"
        return f"{source}\n_right, _seen = {name}, []\n{wrapper}"

    yield "flipped sign", wrapped("-1 * _seen[-1]")
    yield "absolute value", wrapped("abs(_seen[-1])")  # harmless only if the right answer cannot be negative
    yield "minus the absolute value", wrapped("-abs(_seen[-1])")
    yield "always the first answer", wrapped("_seen[0]")
    yield "always zero", wrapped("0 * _seen[-1]")
