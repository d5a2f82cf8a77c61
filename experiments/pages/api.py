"""The API reference, from the docstrings of the public names."""

import ast
import inspect
from itertools import pairwise

import humor_jax


def signature(function, owner=""):
    """Return a signature with its defaults. Annotations name internal types, so they are cut."""
    arguments = function.args
    for argument in *arguments.args, *arguments.kwonlyargs:
        argument.annotation = None
    arguments.args = [
        argument for argument in arguments.args if argument.arg not in ("self", "cls")
    ]
    is_property = any(getattr(d, "id", "") == "property" for d in function.decorator_list)
    return owner + function.name + ("" if is_property else f"({ast.unparse(arguments)})")


def members(node):
    """Yield the title and the docstring of each documented method and attribute of a class."""
    for member, following in pairwise([*node.body, None]):
        if isinstance(member, ast.FunctionDef) and (text := ast.get_docstring(member)):
            if not member.name.startswith("_") or member.name == "__call__":
                yield signature(member, f"{node.name}."), text
        elif isinstance(member, ast.AnnAssign) and isinstance(following, ast.Expr):
            default = f" = {ast.unparse(member.value)}" if member.value else ""
            yield f"{node.name}.{member.target.id}{default}", following.value.value


def blocks():
    parts = []
    for name in sorted(humor_jax.__all__, key=lambda name: name not in ("train", "load", "Model")):
        (node,) = ast.parse(inspect.getsource(getattr(humor_jax, name))).body
        is_class = isinstance(node, ast.ClassDef)
        parts.append(f"## `{name if is_class else signature(node)}`\n\n{ast.get_docstring(node)}\n")
        parts += [f"**`{title}`**\n{text}\n" for title, text in (members(node) if is_class else ())]
    return {"reference": "\n".join(parts)}
