"""What a cell does with the notebook's variables, read without running it."""

import ast
import dis
from types import CodeType

MUTATORS = {"append", "extend", "insert", "remove", "pop", "popitem", "clear", "sort", "reverse", "update"}
MUTATORS |= {"setdefault"}


def assigned(source):
    """A function's or a comprehension's own variables do not count."""
    code = compile(source, "cell", "exec")
    names = used_by(code, "STORE_NAME", "DELETE_NAME", "STORE_GLOBAL")
    return names.union(*(used_by(inner, "STORE_GLOBAL") for inner in within(code)))


def needed(source):
    """What a cell reads before it has assigned it, and all that its functions read, since they may be called later."""
    code = compile(source, "cell", "exec")
    names = set()
    own = set()
    for step in dis.get_instructions(code):
        if step.opname == "STORE_NAME":
            own.add(step.argval)
        elif step.opname in ("LOAD_NAME", "LOAD_GLOBAL") and step.argval not in own:
            names.add(step.argval)
    for inner in within(code):
        is_anonymous = inner.co_qualname.startswith("<")  # a lambda or a comprehension, outside any function
        names |= used_by(inner, "LOAD_GLOBAL") - (own if is_anonymous else set())
    return names


def mutated(source):
    """Those whose content changes, as in `x[0] = 1` or `x.append(1)`."""
    return _mutated(ast.parse(source))


def _mutated(node):
    names = set().union(*map(_mutated, ast.iter_child_nodes(node)))
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        arguments = {x.arg for x in ast.walk(node.args) if isinstance(x, ast.arg)}
        variables = {x.id for x in ast.walk(node) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
        return names - arguments - variables
    is_written = isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load)
    if is_written or isinstance(node, ast.Attribute) and node.attr in MUTATORS:
        while isinstance(node, ast.Subscript | ast.Attribute):
            node = node.value
        if isinstance(node, ast.Name):
            names.add(node.id)
    return names


def used_by(code, *operations):
    return {step.argval for step in dis.get_instructions(code) if step.opname in operations}


def within(code):
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from within(constant)
