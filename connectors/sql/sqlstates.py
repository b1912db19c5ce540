"""Tells by its SQLSTATE whether an error is the fault of a row."""

_DATA = ("22", "23", "27", "44", "P0", "54000")
_OUTAGES = ("08", "40", "53", "55", "57", "58", "XX")


def blames_data(state: str, routine: str | None) -> bool:
    """`routine` is where PostgreSQL raised the error. A trigger's RAISE may choose any state."""
    return state.startswith(_DATA) or (routine == "exec_stmt_raise" and not state.startswith(_OUTAGES))
