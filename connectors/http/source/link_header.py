"""Parses the Link header, as RFC 8288 defines it. httpx's parser stops at a quoted `=`, `;` or `,`."""

import re
from collections.abc import Iterable

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_LINK = re.compile(rf"<(?P<target>[^>]*)>(?P<parameters>(?:{_QUOTED}|[^,<])*)")
_PARAMETER = re.compile(rf";\s*(?P<name>[^\s=;]+)\s*(?:=\s*(?P<value>{_QUOTED}|[^;]*))?")


def next_link(headers: Iterable[str]) -> str | None:
    """The target of the first link that has the relation `next`, among the values of all Link headers."""
    for header in headers:
        for link in _LINK.finditer(header):
            parameters: dict[str, str] = {}
            for found in _PARAMETER.finditer(link["parameters"]):
                # Only the first of each name counts.
                parameters.setdefault(found["name"].lower(), (found["value"] or "").strip().strip("\"'"))
            is_about_another_resource = bool(parameters.get("anchor"))
            if "next" in parameters.get("rel", "").lower().split() and not is_about_another_resource:
                return link["target"]
    return None
