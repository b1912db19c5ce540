"""Knows a record again by what its source says of its key, even while a lookup in that key finds nothing."""

import pyarrow as pa

from .arrays import pc
from .cells import FieldRule
from .lookups import EarlierField, Lookup
from .mapping import Mapper
from .text import as_text


def identities(mapper: Mapper, source: pa.Table) -> pa.Array:
    """One text for each row; null where its key cannot be read."""
    rules = {rule.name: rule for rule in mapper.fields}

    def parts(rule: FieldRule) -> list[pa.Array]:
        if isinstance(rule.origin, Lookup):
            return [part for one in rule.origin.inputs for part in parts(one)]
        if isinstance(rule.origin, EarlierField):
            return parts(rules[rule.origin.field])
        return [as_text(rule.column.comparable(rule.cells(source, {}).values))]

    return pc.binary_join_element_wise(*(part for name in mapper.shape.key for part in parts(rules[name])), "\x1f")
