"""Open questions: values tagged `!todo`, each with the comment on its line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from .document import Keys

TAG = "!todo"


@dataclass(frozen=True)
class Todo:
    keys: Keys
    line: int
    comment: str

    def problem(self, file: str) -> str:
        name = ".".join(map(str, self.keys))
        return f"{file}:{self.line}: '{name}' is marked {TAG}. {self.comment or 'Check it, and remove the mark.'}"


def todos_in(content: bytes) -> list[Todo]:
    """Of a file that `read_document` has accepted."""
    if TAG.encode() not in content.replace(b"\0", b""):  # which finds it in UTF-16 too
        return []
    lines = content.replace(b"\0", b"").decode(errors="replace").splitlines()
    found = []
    for keys, node in _nodes(YAML(typ="base").compose(content), ()):
        if node.tag == TAG:
            comment = re.search(r"\s# (.*)", "".join(lines[node.start_mark.line :][:1]))
            found.append(Todo(keys, node.start_mark.line + 1, comment[1].strip() if comment else ""))
    return found


def _nodes(node: Node | None, keys: Keys) -> Iterator[tuple[Keys, Node]]:
    if node is not None:
        yield keys, node
    if isinstance(node, MappingNode):
        for key, value in node.value:
            yield from _nodes(value, (*keys, key.value))
    elif isinstance(node, SequenceNode):
        for index, value in enumerate(node.value):
            yield from _nodes(value, (*keys, index))
