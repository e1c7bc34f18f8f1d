"""An expression with another in a column's place is as if it had been written so."""

import pickle

import pyarrow as pa
import pytest

from transform_core import types
from transform_core.expressions.expression import ColumnRef, Slot, apply, read, reads_now, secrets_of
from transform_core.expressions.rewrite import rewrite, substitute
from transform_core.plan.binding.expression import ExpressionBinder
from transform_core.plan.binding.scope import Scope, Visible
from transform_core.sql.engine import Engine
from transform_core.sql.failing_rows import failure_of
from transform_core.syntax.source import Source
from transform_core.syntax.statements import parse_statements

T, U, V = (Slot(name, name, types.VARCHAR) for name in "tuv")
N = Slot("n", "n", types.INT)


def bind(text):
    source = Source("e.sql", f"CREATE STREAM o AS SELECT {text} FROM s")
    scope = Scope([Visible("s", slot) for slot in (T, U, V, N)])
    return ExpressionBinder(source, scope).bind(parse_statements(source)[0].query.expressions[0])


def on_rows(value, **columns):
    return Engine().run(f"SELECT {value.sql} FROM batch", pa.table(columns))[0].to_pylist()


@pytest.mark.parametrize("inner", ["u", "LOWER(u)", "LEFT(u, 10 // n)", "MASK(u) || CAST(n + 1 AS VARCHAR)"])
@pytest.mark.parametrize(
    "outer",
    [
        "$",
        "v || $",
        "NULLIF($, v)",
        "v IN ('a', $)",
        "v = 'a' AND $ = 'b'",
        "v = 'a' OR $ = 'b'",
        "CASE WHEN v = 'a' AND $ = 'b' THEN $ END",
        "TRY($)",
        "TRY_CAST($ AS INT)",
        "TRY_CAST($ AS STRUCT(a INT[], b DATE))",
        "CAST($ AS DOUBLE[][])",
        "STRPTIME($, '%Y %Z')",
        "CAST($ AS TIMESTAMP) AT TIME ZONE 'Europe/Paris'",
        "LIST_REDUCE(SPLIT($, ','), (a, b) -> a || $ || b)",
        "TO_JSON({'{0}': $})",
        "HMAC($, SECRET('KEY'))",
    ],
)
def test_substitution_gives_what_the_compiler_makes_of_the_whole_text(outer, inner):
    found, written = substitute(bind(outer.replace("$", "t")), {T: bind(inner)}), bind(outer.replace("$", f"({inner})"))
    assert (found.sql, found.condition, found.type) == (written.sql, written.condition, written.type)
    assert (found.reads, set(found.notes)) == (written.reads, set(written.notes))
    assert {failure.cause for failure in found.failures} == {failure.cause for failure in written.failures}


def test_a_guard_holds_back_a_value_that_can_fail():
    guarded = substitute(bind("n <> 0 AND t = '5'"), {T: bind("CAST(10 // n AS VARCHAR)")})
    assert on_rows(guarded, n=pa.array([0, 2, 5], pa.int32())) == [False, True, False]


def test_try_cast_does_not_hide_a_failure_of_the_value_that_it_is_given():
    value = substitute(bind("TRY_CAST(t AS INT)"), {T: bind("u || CAST(10 // n AS VARCHAR)")})
    assert on_rows(failure_of(value, "x"), u=["1", "a", "1"], n=pa.array([2, 2, 0], pa.int32())) == [
        None,
        None,
        "10 // n failed: division by zero (u = 1, n = 0)",
    ]


def test_columns_are_replaced_at_once_and_never_inside_text():
    swapped = substitute(bind("t || ' t ' || u"), {T: read(U), U: read(T)})
    assert on_rows(swapped, t=["oak"], u=["elm"]) == ["elm t oak"]


def test_a_lambda_does_not_capture_the_parameter_of_one_that_is_put_inside_it():
    outer, inner = (bind(f"LIST_TRANSFORM([{array}], x -> x || {c})[1]") for array, c in (("'a'", "t"), ("'b'", "u")))
    assert on_rows(substitute(outer, {T: inner}), u=["c"]) == ["abc"]


def test_what_is_known_of_a_value_follows_the_substitution():
    key = substitute(bind("COMPOSITE_KEY(t, n)"), {T: read(U)})
    assert [part.slot for part in key.facts.parts] == [U, N]
    condition = substitute(bind("t = v AND n > 1"), {T: read(U)})
    assert [(left.slot, right.slot) for left, right in condition.equates] == [(U, V)]


def test_a_value_of_another_type_is_refused():
    with pytest.raises(TypeError, match="t is VARCHAR"):
        substitute(bind("LOWER(t)"), {T: read(N)})


def test_what_a_rewrite_leaves_alone_is_the_same_object():
    value = bind("LOWER(t) || UPPER(u)")
    assert rewrite(value, lambda node: node) is value
    assert substitute(value, {T: read(V)}).operands[1] is value.operands[1]


def test_a_walk_meets_operands_in_their_order():
    assert [node.column for node in bind("v || LEFT(t, n)").walk() if isinstance(node, ColumnRef)] == [V, T, N]


def test_secrets_and_the_clock_are_found_in_the_tree_and_not_in_text():
    assert secrets_of(bind("SHA256(t || SECRET('salt'))")) == ["SALT"]
    assert reads_now([bind("YEAR(TODAY())")])
    lookalike = bind("'CAST(_now AS DATE) weir_secret(''SALT'')'")
    assert not secrets_of(lookalike) and not reads_now([lookalike])


def test_a_tree_deeper_than_the_stack_is_rewritten_and_sent_to_another_process():
    value = read(T)
    for _ in range(15_000):
        value = apply("{0}", [value], types.VARCHAR).made_of(value)
    copy = pickle.loads(pickle.dumps(substitute(value, {T: bind("LOWER(u)")})))
    assert (copy.sql, [slot.name for slot in copy.reads], len(list(copy.walk()))) == ("lower(u)", ["u"], 15_002)
    assert copy.facts.parts[0] is copy.operands[0]


def test_a_part_that_is_used_many_times_is_rewritten_once():
    value = read(T)
    for _ in range(60):
        value = apply("{1}", [value, value], types.VARCHAR)
    assert substitute(value, {T: read(U)}).reads == (U,)
