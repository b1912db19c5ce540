"""Whole columns as text, and back."""

from typing import Any

import pyarrow as pa
import pyarrow.compute

pc: Any = pyarrow.compute  # its functions are made on import, so no type checker sees them


def is_text(values: pa.Array) -> bool:
    return pa.types.is_string(values.type)


def as_text(values: pa.Array) -> pa.Array:
    return values.cast(pa.string())


def text_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema(dict.fromkeys(schema.names, pa.string()))


def typed(text: pa.Table, schema: pa.Schema) -> pa.Table:
    # Some writers spell whole seconds with a fraction of zeros, which only the finer unit parses.
    fine = [field.with_type(pa.timestamp("us")) if pa.types.is_timestamp(field.type) else field for field in schema]
    return text.cast(pa.schema(fine)).cast(schema)


def joined(*parts: pa.Array | str) -> pa.Array:
    """Row by row; NULL where any part is."""
    return pc.binary_join_element_wise(*parts, "")


def concatenated(texts: pa.Array) -> bytes:
    return pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), "")[0].as_buffer().to_pybytes()


def escaped_for_xml(texts: pa.Array) -> pa.Array:
    return pc.replace_substring(pc.replace_substring(texts, "&", "&amp;"), "<", "&lt;")
