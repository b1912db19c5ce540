"""What an export cannot tell. It is asked in syncline.yaml, and answered there."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field as Option
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from ...definitions.document import Place
from ...definitions.errors import UsageError
from ...definitions.model import FunctionName, Model, Names, Scalar, validate
from ...definitions.names import loosely
from ...definitions.project import PROJECT_FILE
from ...definitions.todo import TAG, todos_in
from .layout import inline, one_line

SECTION = "optimizely"
_HEADINGS = {
    SECTION: f"For `syncline import`. Check each value marked {TAG}, remove the mark, and import again.",
    "entities": "Each one's table and natural key. `columns: {Property: column}` renames.",
    "lookups": "The entity that each property refers to.",
    "processors": "What stands in for each plug-in. {} is nothing.",
    "texts": "Settings that stand where no value can be bound. These are pasted into the SQL.",
}


class Entity(Model):
    """Where one of Optimizely's entities is stored."""

    table: str
    key: Names = Option(min_length=1)
    columns: dict[str, str] = Option(default_factory=dict)

    def column(self, name: str, default: str | None = None) -> str:
        """The column of the property `name`. Unless it is renamed, that is `default`, or else the name itself."""
        renamed = {loosely(key): column for key, column in self.columns.items()}
        return renamed.get(loosely(name)) or renamed.get(loosely(default or name)) or default or name


class Processor(Model):
    """What stands in for one of Optimizely's plug-ins."""

    source: Literal["sql", "odata", "acumatica", "files"] | None = None
    on_rows: FunctionName | None = None
    python: FunctionName | None = None
    sql: str | None = None


class Answers(Model):
    """The section `optimizely` of syncline.yaml."""

    connections: dict[str, str] = Option(default_factory=dict)
    entities: dict[str, Entity] = Option(default_factory=dict)
    lookups: dict[str, str] = Option(default_factory=dict)
    processors: dict[str, Processor] = Option(default_factory=dict)
    texts: dict[str, Scalar] = Option(default_factory=dict)
    skip: Names = Option(default_factory=list)


@dataclass(frozen=True)
class Question:
    """A value that syncline.yaml should have at these keys."""

    keys: tuple[str, ...]
    suggestion: Any
    text: str | None  # None: the suggestion needs no check


class Questions:
    """Looks up answers in syncline.yaml's content, and collects in `new` the questions that it lacks."""

    def __init__(self, data: dict[str, Any], place: Place, content: bytes) -> None:
        self.skipped = validate(Answers, data.get(SECTION, {}), place / SECTION).skip
        self.data = data
        self.place = place
        self.new: list[Question] = []
        self._marked = {todo.keys for todo in todos_in(content)}

    def has(self, *keys: str) -> bool:
        return self.spelled(keys)[-1] in self._section(keys[:-1])

    def spelled(self, keys: tuple[str, ...]) -> tuple[str, ...]:
        """The keys as the file spells them, since Optimizely's names are the same in any case."""
        *path, name = keys
        for known in self._section(path):
            if known.casefold() == name.casefold():
                return (*path, known)
        return keys

    def ask(self, question: Question) -> tuple[Any, bool]:
        """The answer, or else the suggestion, and whether the question is still open."""
        keys = self.spelled(question.keys)
        section = self._section(keys[:-1])
        name = keys[-1]
        if name not in section:
            section[name] = question.suggestion
            self.new.append(question)
            if question.text is not None:
                self._marked.add(keys)
        is_marked = any(marked[: len(keys)] == keys for marked in self._marked)
        return section[name], is_marked or section[name] is None

    def _section(self, keys: Any) -> dict[str, Any]:
        section = self.data
        for key in keys:
            section = section.setdefault(key, {})
        return section


def with_questions(text: str, questions: list[Question]) -> str:
    """The text of syncline.yaml with a line added for each question. No other line changes."""
    order = ["connections", "settings", "mail", SECTION, *Answers.model_fields]

    def position(question: Question) -> list[int]:
        sections = question.keys[:-1] or question.keys
        return [order.index(key) for key in sections]

    for question in sorted(questions, key=position):
        before = text
        text = _with_question(text, question)
        if not _only_adds(before, text, question.keys):
            raise UsageError(
                f"Cannot add to {PROJECT_FILE} as it is laid out. Add '{'.'.join(question.keys)}' "
                f"with a value such as {inline(question.suggestion)}, and import again."
            )
    return text


def _with_question(text: str, question: Question) -> str:
    node, missing = _deepest(YAML(typ="base").compose(text), question.keys)
    *sections, name = missing
    value = inline(question.suggestion)
    if question.text is not None:
        value = f"{TAG} {value}"
    entry = f"{inline(name)}: {value}"
    remark = f"  # {one_line(question.text)}" if question.text else ""
    if node and node.flow_style:
        return _add_in_braces(text, node, sections, f"{entry},{remark}", depth=len(question.keys))
    return _add_in_block(text, node, sections, entry + remark)


def _deepest(node: Any, keys: tuple[str, ...]) -> tuple[Any, tuple[str, ...]]:
    """The node that the keys lead to, as far as the file has them, and the keys that it lacks."""
    if node:
        for key, value in node.value:
            if key.value == keys[0]:
                return _deepest(value, keys[1:])
    return node, keys


def _add_in_braces(text: str, node: Node, sections: list[str], entry: str, depth: int) -> str:
    """Adds the entry, inside its new sections, at the start of a mapping that is written in braces."""
    at = text.index("{", node.start_mark.index) + 1
    lines = [f"{section}: {{" for section in sections]
    lines.append(entry)
    lines += ["},"] * len(sections)
    lines.append(text[at:].lstrip())
    indent = "  " * depth
    return text[:at] + "".join(f"\n{indent}{line}" for line in lines)


def _add_in_block(text: str, node: Node | None, sections: list[str], entry: str) -> str:
    """Adds the entry, inside its new sections, at the end of a block mapping. `node` is None in an empty file."""
    lines = []
    for section in sections:
        if section in _HEADINGS:
            lines.append(f"{section}:  # {_HEADINGS[section]}")
        else:
            lines.append(f"{section}:")
    lines.append(entry)
    indent = ""
    if node:
        first_key, _ = node.value[0]
        indent = " " * first_key.start_mark.column
    added = "".join(f"{indent}{'  ' * depth}{line}\n" for depth, line in enumerate(lines))

    if not text:
        return added
    if not text.endswith("\n"):
        text += "\n"
    if not node or not indent:  # a new top-level key goes last, after an empty line
        return f"{text}\n{added}"
    at = text.index("\n", _last(node).end_mark.index - 1) + 1
    return text[:at] + added + text[at:]


def _last(node: Node) -> Node:
    """The last value within a block. The block's own end lies past the comments that follow it."""
    if isinstance(node, MappingNode) and not node.flow_style:
        _, value = node.value[-1]
        return _last(value)
    if isinstance(node, SequenceNode) and not node.flow_style:
        return _last(node.value[-1])
    return node


def _only_adds(before: str, after: str, keys: tuple[str, ...]) -> bool:
    """Whether the texts differ only by a value at these keys. An alias or a second document can make it otherwise."""
    try:
        old = YAML(typ="base").load(before) or {}
        new = YAML(typ="base").load(after) or {}
        return _without(new, keys, old) == old
    except (YAMLError, KeyError, TypeError):
        return False


def _without(new: Mapping[str, Any], keys: tuple[str, ...], old: Mapping[str, Any]) -> dict[str, Any]:
    """`new` without what was added at these keys. Raises KeyError if nothing is there."""
    added = new[keys[0]]
    rest = {key: value for key, value in new.items() if key != keys[0]}
    if keys[0] in old:
        rest[keys[0]] = _without(added, keys[1:], old[keys[0]])
    return rest
