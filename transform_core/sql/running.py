"""Running window functions, which go on from their last result and so need none of the earlier rows."""

from __future__ import annotations

from dataclasses import replace

from transform_core import types
from transform_core.expressions.expression import Slot, read, sql_type, verbatim
from transform_core.plan.relations import Call

# Of each row: whether it is new, and how many rows its partition had before the new ones.
IS_NEW, EARLIER = Slot("_is_new", "", types.BOOLEAN), Slot("_earlier", "", types.BIGINT)

# From the call over the new rows alone, the last result before those, and the number of earlier rows.
RUNNING = {
    **dict.fromkeys(("row_number", "rank"), "{new} + {earlier}"),
    **dict.fromkeys(("count", "dense_rank"), "{new} + coalesce({last}, 0)"),
    "sum": "coalesce({new} + {last}, {new}, {last})",
    **dict.fromkeys(("min", "bool_and"), "least({new}, {last})"),
    **dict.fromkeys(("max", "bool_or"), "greatest({new}, {last})"),
    "first_value": "CASE WHEN {earlier} > 0 THEN {last} ELSE {new} END",
    "first_value ignore nulls": "coalesce({last}, {new})",
    "last_value": "{new}",
    "last_value ignore nulls": "coalesce({new}, {last})",
}


def going_on(call: Call, last: Slot) -> Call:
    """The call for the new rows, given a column with its last result."""
    if not (call.lookback and call.lookback.running):
        return call
    count, new = len(call.operands), f"CAST({call.template} AS {verbatim(sql_type(call.type))})"
    template = RUNNING[call.lookback.running].format(new=new, last=f"{{{count}}}", earlier=f"{{{count + 1}}}")
    operands = (*call.operands, read(last), read(EARLIER), read(IS_NEW))
    return replace(call, template=template, operands=operands, partition=(*call.partition, read(IS_NEW)))
