"""Reads test cases from YAML."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from stream_service.deploy.files import read_text
from stream_service.ingest.inputs import Data, File, as_text
from transform_core import limits
from transform_core.errors import BadInput, nearest
from transform_core.formats.encode import to_json

PATTERNS = ("*.test.yaml", "*.test.yml")

_FIELDS = ("name", "sql", "files", "variables", "given", "expect", "problems", "refused", "fails")
_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?")
_MOST_NODES = 2_000_000


@dataclass(frozen=True)
class Case:
    """`given` is a list of steps, each a name and its value. `expect` is by stream or table."""

    path: Path
    line: int
    name: str
    sql: str | None = None
    files: tuple[Path, ...] = ()
    given: tuple[tuple[str, Any], ...] = ()
    expect: Mapping[str, Any] = field(default_factory=dict)
    problems: int = 0
    refused: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    fails: str | None = None

    def data(self, value: object) -> Data:
        """A step's or an expectation's rows: JSON Lines text, a list of rows, or a file."""
        if isinstance(value, str) and ("\n" in value or value.lstrip().startswith("{")):
            return [line for line in value.split("\n") if line.strip()]
        if isinstance(value, str):
            return File(self.path.parent / value)
        if isinstance(value, dict) and "file" in value and value.keys() <= {"file", "null"}:
            return File(self.path.parent / _text(value["file"]), _text(value["null"]) if "null" in value else None)
        if isinstance(value, list):
            return [to_json(row) for row in value]
        raise BadInput("rows are JSON Lines text, a list, a file's name, or {file: NAME, null: MARKER}.")


class _Constructor(SafeConstructor):
    """Keeps numbers and dates as they are written. What JSON wouldn't call a number, such as 007, is text."""

    def number(self, node: ScalarNode) -> object:
        return msgspec.Raw(node.value) if _JSON_NUMBER.fullmatch(node.value) else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        for key, _ in node.value:
            if isinstance(key, ScalarNode) and key.value != "<<":
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


for _tag in ("int", "float", "timestamp"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _Constructor.number)


def read_cases(path: Path) -> list[Case]:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        root = yaml.compose(read_text(path))
        nodes = root.value if isinstance(root, SequenceNode) else [root]
        if root is None or not nodes:
            raise BadInput(f"{path}: there are no cases in this file.")
        _check_size(path, root)
        return [_case(path, node.start_mark.line + 1, yaml.constructor.construct_document(node)) for node in nodes]
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}:{mark.line + 1}:{mark.column + 1}" if mark else path
        raise BadInput(f"{place}: this isn't valid YAML: {getattr(error, 'problem', error)}.") from None
    except RecursionError:
        raise BadInput(f"{path}: this is nested over the limit of {limits.RECORD_NESTING} levels.") from None


def _check_size(path: Path, root: Node) -> None:
    """Aliases can make a small file huge, or endless."""
    level, seen = [root], 0
    for _ in range(limits.RECORD_NESTING):
        seen += sum(len(node.value) for node in level if not isinstance(node, ScalarNode))
        if seen > _MOST_NODES:
            raise BadInput(f"{path}: this has over {_MOST_NODES:,} values, which is the limit.", "Put rows in files.")
        lists = (node.value for node in level if isinstance(node, SequenceNode))
        mappings = (pair for node in level if isinstance(node, MappingNode) for pair in node.value)
        level = [child for children in (*lists, *mappings) for child in children]
    if level:
        raise RecursionError


def _case(path: Path, line: int, fields: object) -> Case:
    def invalid(cause: str, way_out: str = "") -> BadInput:
        return BadInput(f"{path}:{line}: {cause}", way_out)

    if not isinstance(fields, dict):
        raise invalid("a case is a mapping.", f"Its fields are {', '.join(_FIELDS)}.")
    for name in fields.keys() - set(_FIELDS):
        raise invalid(
            f"a case has no field {name}.", nearest(str(name), _FIELDS, f"Its fields are {', '.join(_FIELDS)}.")
        )
    files, given, problems = fields.get("files", []), fields.get("given") or [], _text(fields.get("problems", "0"))
    files = files if isinstance(files, list) else [files]
    given = given if isinstance(given, list) else [given]
    if not fields.get("sql") and not files:
        raise invalid("this case has no SQL.", "Give it `files` or `sql`.")
    if not all(isinstance(step, dict) for step in given) or not isinstance(fields.get("expect", {}), dict):
        raise invalid("each step of `given`, and `expect`, maps a stream's name to rows.")
    if not re.fullmatch("[0-9]{1,18}", problems):
        raise invalid("`problems` is a count.")
    for name in fields.keys() & {"refused", "fails"}:
        if not (isinstance(fields[name], str | msgspec.Raw) and _text(fields[name])):
            raise invalid(f"`{name}` is a word of the message.")
    checks_steps = any(step.keys() & {"expect", "changes"} for step in given)
    if ("refused" in fields) == bool(fields.get("expect") or fields.keys() & {"problems", "fails"} or checks_steps):
        raise invalid("a case needs either `expect` or `refused`.")
    return Case(
        path,
        line,
        name=_text(fields.get("name", f"line {line}")),
        sql=_text(fields["sql"]) if "sql" in fields else None,
        files=tuple(path.parent / _text(file) for file in files),
        given=tuple(pair for step in given for pair in step.items()),
        expect=fields.get("expect", {}),
        problems=int(problems),
        refused=_text(fields["refused"]) if "refused" in fields else None,
        variables=variables_in(fields.get("variables", {})),
        fails=_text(fields["fails"]) if "fails" in fields else None,
    )


def variables_in(written: object) -> dict[str, str]:
    if not isinstance(written, dict):
        raise BadInput("variables are a mapping of names to values.")
    return as_text({name: _text(value) if isinstance(value, msgspec.Raw) else value for name, value in written.items()})


def _text(value: object) -> str:
    return bytes(value).decode() if isinstance(value, msgspec.Raw) else str(value)
