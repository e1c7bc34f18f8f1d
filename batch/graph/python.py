"""The python node. Its code is only parsed here, never run."""

from __future__ import annotations

import ast

from batch.graph.builder import Builder, Fields
from transform_core.errors import BadInput
from transform_core.plan.relations import PythonCall, Relation
from transform_core.syntax.durations import duration_ms

_DEFAULT_SECONDS = 600


def python(graph: Builder, fields: Fields) -> Relation:
    node = fields["python"]
    if ("file" in fields) == ("code" in fields):
        raise node.refuse("a python node needs either `file` or `code`.")
    at = fields.get("file") or fields["code"]
    file = at.text if "file" in fields else "code"
    try:
        code = graph.files.setdefault(file, graph.read_file(file)) if "file" in fields else at.text
        module = ast.parse(code)
    except BadInput as error:
        raise at.refuse(error.cause, error.way_out) from None
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = f"line {getattr(error, 'lineno', 1)} of {file} isn't valid Python: {getattr(error, 'msg', error)}."
        raise at.refuse(cause) from None
    function = fields["function"].text if "function" in fields else "transform"
    if function not in (part.name for part in module.body if isinstance(part, ast.FunctionDef)):
        way_out = f"Write def {function}(rows), with a parameter for each input, or name another in `function`."
        raise fields.get("function", at).refuse(f"{file} defines no function {function}.", way_out)
    try:
        seconds = duration_ms(fields["timeout"].text) / 1000 if "timeout" in fields else _DEFAULT_SECONDS
    except ValueError as error:
        raise fields["timeout"].refuse("this isn't a time limit.", f"Use {error}.") from None
    slots = tuple(graph.binder.slot(name.text, type_.type()) for name, type_ in fields["columns"].pairs())
    if not slots:
        raise fields["columns"].refuse("a python node gives at least one column.")
    return PythonCall(slots, tuple(map(graph.input, node.items())), code, file, function, seconds)
