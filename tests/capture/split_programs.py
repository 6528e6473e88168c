"""Draws the other kinds of random program, with calls that only Python can make strewn in."""

import ast

from tests.capture import loop_programs, python_programs

_OPAQUE = """
import contextlib, sys

def opaque(value):
    sys.stdout.write(type(value).__name__)
    return value
"""
_AROUND = [
    "try:\n    BODY\nexcept (IndexError, ValueError):\n    opaque(0)",
    "try:\n    BODY\nfinally:\n    opaque(0)",
    "with contextlib.suppress(IndexError):\n    BODY",
    "if True:\n    BODY\n    opaque(0)",
]
_VALUES = (ast.Name, ast.BinOp, ast.Compare, ast.Subscript, ast.Call)


class _Strewer(ast.NodeTransformer):
    def __init__(self, random):
        self.random = random

    def visit(self, node):
        node = self.generic_visit(node)
        is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        if isinstance(node, _VALUES) and is_read and self.random.random() < 0.04:
            return ast.Call(ast.Name("opaque", ast.Load()), [node], [])
        if isinstance(node, ast.Assign | ast.AugAssign | ast.For) and self.random.random() < 0.1:
            (wrapper,) = ast.parse(self.random.choice(_AROUND)).body
            wrapper.body[0] = node
            return wrapper
        return node


def draw_source(random):
    random.kind = random.choice([loop_programs, loop_programs, python_programs])
    tree = _Strewer(random).visit(ast.parse(random.kind.draw_source(random)))
    return ast.unparse(tree) + _OPAQUE


def draw_calls(random):
    return random.kind.draw_calls(random)
