"""Makes Arrow treat pandas objects alike, however the process was started."""


def introduce_pandas() -> None:
    """Call it before any code that is not Syncline's own gets to handle rows.

    A command saves the import of pandas by telling Arrow that there is none. Arrow would then take a Series for a
    plain sequence, and its missing values for NaN. Asking for a frame makes it look again.
    """
    import pyarrow as pa

    pa.table({}).to_pandas()
