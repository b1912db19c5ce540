"""Picks out of the text of a view, a function or a procedure the parts that make its result."""

import re

_COMMENT_OR_TEXT = re.compile(r"('[^']*')|--[^\n]*|/\*.*?\*/", re.DOTALL)
_STATEMENT = re.compile(r"(?:'[^']*'|[^;'])+")
_VIEW_HEAD = re.compile(r"(?is)^\s*create\s+(?:or\s+alter\s+)?view\s[^(]*?(?:\(([^)]*)\)\s*|\s)as\b")
# What may come before a statement: the head of a function in standard SQL, and the start of a block.
_OPENING = re.compile(r"(?is)^\s*(?:create\s.*?(?=\breturn\b|\bbegin\b))?(?:(?:declare|begin|atomic)\b\s*)*")
_RETURN = re.compile(r"(?is)\breturn\b\s*(?:query\b)?(.+)")
_ASSIGNMENTS = (
    re.compile(r"(?is)set\s+(?P<name>\w+)\s*:?=(?P<value>.+)"),
    re.compile(r"(?is)(?P<value>select\s.+?)\sinto\s+(?P<name>\w+)(?P<rest>.*)"),
    re.compile(r"(?is)(?!(?:select|with|if|return)\b)(?P<name>\w+)[\w\s(),]*?(?::?=|\bdefault\b)(?P<value>.+)"),
)


def view_query(body: str) -> tuple[str, list[str]]:
    """A view's query, and the names that it gives to the columns apart from that."""
    head = _VIEW_HEAD.match(body)
    if head is None:
        return body, []
    columns = re.findall(r'[^\s,"`\[\]][^,"`\]]*', head[1] or "")
    return body[head.end() :], columns


def results_of(body: str) -> list[str]:
    """What a routine returns: each value or query after RETURN, or else its last statement."""
    statements = _statements(body)
    results = []
    for statement in statements:
        found = _RETURN.search(statement)
        if found:
            results.append(found[1])
    return results or statements[-1:]


def assignments_in(body: str) -> list[tuple[str, str]]:
    """Each assignment in a routine, as a variable's name and the SQL of its value."""
    assignments = []
    for statement in _statements(body):
        for pattern in _ASSIGNMENTS:
            found = pattern.match(statement)
            if found:
                value = found["value"] + found.groupdict().get("rest", "")
                assignments.append((found["name"].lower(), value))
                break
    return assignments


def _statements(body: str) -> list[str]:
    """A routine's statements, without comments and without the words that open and close its blocks."""
    text = _COMMENT_OR_TEXT.sub(lambda found: found[1] or " ", body)
    statements = [_OPENING.sub("", statement).strip() for statement in _STATEMENT.findall(text)]
    return [statement for statement in statements if statement and statement.lower() != "end"]
