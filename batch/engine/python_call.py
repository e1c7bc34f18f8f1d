"""Runs a python node's function in a subprocess, with a time limit. Arrow files carry the rows."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

import pyarrow as pa
import pyarrow.compute as pc

from batch.engine.session import Session
from batch.files.json_file import is_json
from transform_core.errors import RunFailed
from transform_core.expressions.expression import Slot
from transform_core.plan.relations import PythonCall
from transform_core.sql.clauses import select
from transform_core.types import NUMBERS, TIMES, Kind, Type

_POLL_SECONDS = 0.1
_SHOWN_OUTPUT = 4_000


def call_python(session: Session, step: PythonCall, inputs: Sequence[str]) -> str:
    folder = Path(mkdtemp(dir=session.scratch))
    (folder / "code").write_text(step.code, encoding="utf-8")
    for number, (inner, sql) in enumerate(zip(step.inputs, inputs, strict=True)):
        schema = pa.schema([(slot.name, slot.type.zoned) for slot in inner.slots])
        with pa.ipc.new_file(str(folder / f"{number}.arrow"), schema) as writer:
            for batch in session.reader(select((slot.id for slot in inner.slots), f"({sql})")):
                writer.write_batch(batch.rename_columns(schema.names).cast(schema))
    _run(session, step, folder)
    result = pa.ipc.open_file(pa.memory_map(str(folder / "result.arrow"))).read_all()
    return f"FROM {session.register(pa.table({slot.id: _column(result, slot, step) for slot in step.slots}))}"


def _run(session: Session, step: PythonCall, folder: Path) -> None:
    main = Path(__file__).with_name("python_main.py")
    command = [sys.executable, "-P", "-u", str(main), str(folder), step.file, step.function, str(len(step.inputs))]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("WEIR_")}
    deadline = time.monotonic() + step.seconds
    with (
        (folder / "output").open("w+", errors="replace") as output,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=folder,
            env=environment,
            start_new_session=True,
        ) as process,
    ):
        try:
            while process.returncode is None:
                session.check()
                if time.monotonic() > deadline:
                    raise RunFailed(
                        f"{step.function} passed its time limit of {step.seconds:g} s.", "Raise its `timeout`."
                    )
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        if process.returncode or not (folder / "result.arrow").exists():
            output.seek(max(0, output.seek(0, os.SEEK_END) - _SHOWN_OUTPUT))
            raise RunFailed(f"{step.function} failed, with exit status {process.returncode}.\n{output.read()}".rstrip())


def _column(result: pa.Table, slot: Slot, step: PythonCall) -> pa.ChunkedArray:
    found = [index for index, name in enumerate(result.column_names) if name.lower() == slot.name.lower()]
    if len(found) != 1:
        names = ", ".join(result.column_names) or "none"
        cause = f"{step.function} must return one column {slot.name}, and returned {names}."
        raise RunFailed(cause, "Make its result agree with `columns`.")
    values = result.column(found[0])
    try:
        _check_meaning(values.type, slot.type)
        if pa.types.is_integer(values.type) and slot.type.kind == Kind.DECIMAL:
            # Arrow judges a direct cast by the types, and not by the values.
            values = values.cast(pa.decimal128(20))
        values = values.cast(slot.type.arrow)
    except (pa.ArrowException, TypeError) as error:
        raise RunFailed(f"{step.function} returned a {slot.name} that isn't {slot.type}: {error}.") from None
    if not _has_valid_json(values, slot.type):
        raise RunFailed(f"{step.function} returned text that isn't JSON in {slot.name}.", "Use json.dumps.")
    return values


def _check_meaning(theirs: pa.DataType, ours: Type) -> None:
    """Arrow's cast would take seconds for microseconds, drop a time of day, and fill a misspelt field with NULL."""
    is_ = pa.types
    if ours.kind == Kind.STRUCT and is_.is_struct(theirs):
        for field in ours.fields:
            if field.name not in theirs.names:
                raise TypeError(f"it has no field {field.name}")
            _check_meaning(theirs.field(field.name).type, field.type)
    elif is_.is_dictionary(theirs):
        _check_meaning(theirs.value_type, ours)
    elif ours.kind == Kind.ARRAY and hasattr(theirs, "value_type"):
        _check_meaning(theirs.value_type, ours.item)
    elif (
        (is_.is_integer(theirs) and ours.kind in TIMES)
        or (is_.is_temporal(theirs) and ours.kind in NUMBERS)
        or (is_.is_timestamp(theirs) and ours.kind == Kind.DATE)
    ):
        raise TypeError(f"it holds {theirs} values")


def _has_valid_json(values: pa.ChunkedArray, type_: Type) -> bool:
    if not type_.holds(Kind.JSON):
        return True
    if type_.kind == Kind.ARRAY:
        return _has_valid_json(pc.list_flatten(values), type_.item)
    if type_.kind == Kind.STRUCT:
        return all(map(_has_valid_json, values.flatten(), (field.type for field in type_.fields)))
    return all(is_json(text) for chunk in values.chunks for text in chunk.drop_null().to_pylist())
