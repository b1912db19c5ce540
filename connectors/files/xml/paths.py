"""Checks an XPath, and tells how far outside its record it looks."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from ....definitions.errors import SynclineError, suggestion
from ..paths import MAX_DEPTH
from .names import NAME
from .parsing import etree, namespace_of

# XSLT knows more, among them functions that read files.
_FUNCTIONS = (
    *("boolean", "ceiling", "comment", "concat", "contains", "count", "false", "floor", "lang", "last", "local-name"),
    *("name", "node", "normalize-space", "not", "number", "position", "processing-instruction", "round"),
    *("starts-with", "string", "string-length", "substring", "substring-after", "substring-before", "sum", "text"),
    *("translate", "true"),
)
_OPERATORS = ("and", "or", "div", "mod")
_POSITION = r"(position|last)\s*\(\s*\)"
_UNBOUNDED = r"(^|[(\[,|=<>+]|\s-|\s(and|or|div|mod)\s)\s*/|(ancestor|ancestor-or-self|preceding|following)::"
_INDISCRIMINATE = (
    r"(?<!@)\*|//|(node|text)\s*\(|(descendant|preceding|following)[\w-]*::"
    # The text of an ancestor is that of everything in it.
    r"|(string|string-length|normalize-space|number)\s*\(\s*\)|(?<![\w.])\.\.?(?![\w.]|\s*/)"
)
_ENDS_AT_ANCESTOR = rf"(parent|ancestor|ancestor-or-self)::{NAME}(?![\w.:-]|\s*/)|(?<![\w.*)/])/({NAME})?(?![\w.:/@-])"


@dataclass(frozen=True)
class XmlPath:
    text: str
    selects_nodes: bool  # or else it computes a value
    prefixes: frozenset[str]
    climb: int  # at most so many levels above the record
    names: frozenset[str]  # of the elements that it steps down to
    is_indiscriminate: bool  # it may read elements that it does not name

    def sees_other_records(self, holders: Collection[str]) -> bool:
        """`holders` are the names of the records, and of their ancestors below the root."""
        return self.climb > 0 and (self.is_indiscriminate or not self.names.isdisjoint(holders))


def checked_path(text: str, inside: str | None = None) -> XmlPath:
    """A path that starts at the record, or at a match of the path `inside`."""
    bare = re.sub(r"\s*::\s*", "::", re.sub(r""""[^"]*"|'[^']*'""", "''", text)).strip()
    prefixes = frozenset(re.findall(r"([^\W\d][\w.-]*):(?!:)", bare)) - {"xml"}
    for function in re.findall(rf"({NAME})\s*\(", bare):
        if function not in (*_FUNCTIONS, *_OPERATORS):
            raise _invalid(text, f"{function}() is not known. {suggestion(function, _FUNCTIONS, 'functions')}")
    if "$" in bare:
        raise _invalid(text, "it cannot have variables.")
    try:
        etree.XPath(text)
        # Tried for the kind of its result. In brackets, a call that is not closed is noticed too.
        tried = re.sub(_POSITION, "1", f"({text})")
        result = etree.XPath(tried, namespaces=namespaces(prefixes))(etree.Element("record"))
    except (etree.XPathError, ValueError) as error:
        raise _invalid(text, f"{str(error).lower()}. Write one such as Price, @id or Price[@type='net'].") from None
    unfiltered = bare
    while (shorter := re.sub(r"\[[^][]*\]", "", unfiltered)) != unfiltered:
        unfiltered = shorter
    if inside is None and re.search(_POSITION, unfiltered):
        raise _invalid(text, "a record has no position() or last(). Use them in [ ], or in the fields of `children`.")
    climb = MAX_DEPTH if re.search(_UNBOUNDED, bare) else len(re.findall(r"\.\.|parent::|-sibling::", bare))
    if inside is not None and climb < MAX_DEPTH:
        climb += -len(inside.split("/")) if re.fullmatch(f"{NAME}(/{NAME})*", inside) else checked_path(inside).climb
    names = re.findall(NAME, re.sub(rf"(@|(parent|ancestor|self)::){NAME}|[\w-]+::", " ", bare))
    indiscriminate = bool(re.search(_INDISCRIMINATE, bare) or re.search(_ENDS_AT_ANCESTOR, unfiltered))
    return XmlPath(text, isinstance(result, list), prefixes, max(climb, 0), frozenset(names), indiscriminate)


def namespaces(prefixes: Collection[str]) -> dict[str, str]:
    return {prefix: namespace_of(prefix) for prefix in prefixes if prefix != "xml"}


def _invalid(text: str, problem: str) -> SynclineError:
    return SynclineError(f"'{text}' is not a valid XPath 1.0 path: {problem}")
