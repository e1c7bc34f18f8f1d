"""The function reference is true."""

import runpy
from pathlib import Path

import pytest

from tests.support.running import exact, run
from transform_core.expressions.functions import FAMILIES

DOCS = Path(__file__).parents[3] / "docs"
FUNCTIONS = [function for family in FAMILIES.values() for function in family]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.names[0])
def test_an_example_gives_its_result_under_every_name(function, monkeypatch):
    monkeypatch.setenv("WEIR_SECRET_SALT", "c")
    call, result = function.example.split(" → ")
    assert f"{function.names[0]}(" in call
    calls = {name: call.replace(f"{function.names[0]}(", f"{name}(") for name in function.names}
    query = f"SELECT {', '.join(f'{call} AS as_{name}' for name, call in calls.items())} FROM s"
    assert run("n INT", query, [{}]) == ([{f"as_{name}": exact(result) for name in calls}], {})


def test_the_reference_is_up_to_date():
    page = runpy.run_path(str(DOCS / "write_functions.py"))["page"]
    assert (DOCS / "functions.md").read_text(encoding="utf-8") == page(), "run `make docs`"


def test_there_are_a_hundred_functions():
    assert len({function.names[0] for function in FUNCTIONS}) >= 100
