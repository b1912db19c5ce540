"""Which texts a MariaDB collation takes for equal. The server is asked; nothing is assumed from its name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from ....delta.arrays import pc
from ....delta.spelling import where
from .spellings import Ask, for_each

_PRINTABLE = [chr(code) for code in range(32, 127)]


@dataclass(frozen=True)
class _Rules:
    pads: bool  # trailing spaces mean nothing
    ascii: Callable[[pa.Array], pa.Array] | None  # folds printable ASCII without the server
    letters: dict[str, str]  # by weight, where a text's weight is that of its letters in a row


@dataclass(frozen=True)
class Collation:
    charset: str
    name: str
    ask: Ask

    def fold(self, text: pa.Array) -> pa.Array:
        rules = self._rules
        if rules.pads:
            text = pc.ascii_rtrim(text, " ")
        is_plain = pc.or_(pc.ascii_is_printable(text), pc.equal(text, ""))
        if rules.ascii and pc.all(is_plain, min_count=0).as_py():
            return rules.ascii(text)
        rest = (where(pc.invert(is_plain), text) if rules.ascii else text).dictionary_encode()
        spelled = pa.array(
            [self._spelled(weight) for weight in self._weights(rest.dictionary.to_pylist())], pa.string()
        )
        return pc.coalesce(spelled.take(rest.indices), rules.ascii(text) if rules.ascii else text)

    def _spelled(self, weight: str) -> str:
        """As the ASCII text of the same weight, so that é can meet e; else as the weight itself."""
        letters = self._rules.letters
        if letters:
            width = len(next(iter(letters)))
            units = [weight[start : start + width] for start in range(0, len(weight), width)]
            while self._rules.pads and units and letters.get(units[-1]) == " ":  # a no-break space, say
                units.pop()
            weight = "".join(units)
            if all(unit in letters for unit in units):
                return "".join(map(letters.__getitem__, units))
        return "\0" + weight

    @property
    def _value(self) -> str:
        return f"CONVERT(%s USING {self.charset}) COLLATE {self.name}"

    def _weights(self, texts: list[str]) -> list[str]:
        return for_each(self.ask, f"HEX(WEIGHT_STRING({self._value}))", texts)

    @cached_property
    def _rules(self) -> _Rules:
        pads = self.ask(f"SELECT {self._value} = {self._value}", ["a", "a "]) == ["1"]
        *weights, pair = self._weights([*_PRINTABLE, "ab"])
        for fold_letter, fold in ((str, lambda text: text), (str.lower, pc.ascii_lower)):
            classes = set(zip(weights, map(fold_letter, _PRINTABLE), strict=True))
            if len(classes) == len(set(weights)) == len({letter for _, letter in classes}):
                in_a_row = pair == weights[_PRINTABLE.index("a")] + weights[_PRINTABLE.index("b")]
                return _Rules(pads, fold, dict(classes) if in_a_row and len(set(map(len, weights))) == 1 else {})
        return _Rules(pads, None, {})
