"""The state of one job's conversion: the answers that it needs, and what it loses."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ...definitions.model import validate
from ...definitions.names import loosely
from . import suggestions
from .export import ExportedJob, ExportedObject
from .questions import SECTION, Entity, Processor, Question, Questions

T = TypeVar("T")

_ABOUT = {
    "shop": "The database that the jobs load.",
    "sql": "The ERP's database.",
    "odbc": "The ERP's ODBC source.",
    "odata": "The ERP's OData service. Add its `auth`.",
    "files": "The folder that the files arrive in.",
    "reports": "An existing folder for the reports.",
}


@dataclass(frozen=True)
class Loss:
    """Something in the export that is not carried over."""

    step: str | None
    text: str

    def __str__(self) -> str:
        return f"{self.step}: {self.text}" if self.step else self.text


@dataclass
class Draft:
    """A job that is being converted. It collects the job's parameters, its losses and its open questions."""

    job: ExportedJob
    export: str  # the file's name without its ending
    questions: Questions
    waits_for: list[str] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    step: str | None = None  # the one that is being converted
    parameters: dict[str, dict[str, Any]] = field(default_factory=dict)
    bind_names: dict[str, str] = field(default_factory=dict)  # by a parameter's loose name, its `:name`

    def lose(self, text: str) -> None:
        """Notes something of the current step that is not carried over."""
        loss = Loss(self.step, text)
        if loss not in self.losses:
            self.losses.append(loss)

    def check(self, *records: ExportedObject) -> None:
        """Notes a loss for each key of these records that is not understood."""
        for record in records:
            for text in record.leftovers():
                self.lose(text)

    def choose(self, key: str, value: str, meanings: Mapping[str, T], fallback: str) -> T:
        """What one of Optimizely's words means here."""
        by_word = {loosely(word): meaning for word, meaning in meanings.items()}
        if loosely(value) not in by_word:
            self.lose(f"{key} '{value}' is not known, and is taken as {fallback}.")
        return by_word.get(loosely(value), meanings[fallback])

    def ask(self, keys: tuple[str, ...], suggestion: Any, text: str | None = "") -> Any:
        """The value at these keys of syncline.yaml, or else the suggestion. The job waits while it is unconfirmed."""
        answer, is_open = self.questions.ask(Question(keys, suggestion, text))
        name = self.questions.spelled(keys)[-1]
        if is_open and name not in self.waits_for:
            self.waits_for.append(name)
        return answer

    def connection(self, kind: str, label: str | None = None, name: str | None = None) -> tuple[str, Mapping[str, Any]]:
        """A connection's name and options. `label` tells it from others of its kind, and `name` is Optimizely's."""
        name = re.sub(r"\W+", "_", name or "").strip("_").lower() or suggestions.connection_name(kind)
        text = None
        if self.questions.has("connections", name):  # it may be another system altogether
            text = f"Is it this connection? {_ABOUT[kind]}"
        name = str(self.ask((SECTION, "connections", label or kind), name, text))
        options = self.ask(("connections", name), suggestions.connection_options(kind, name), _ABOUT[kind])
        return self.questions.spelled(("connections", name))[-1], options

    def entity(self, written: str, key: list[str] | None = None) -> Entity:
        """An entity's table and key. `key` is the guess for one that is not well known."""
        name = suggestions.entity_name(written)
        suggestion = {"table": name, "key": suggestions.natural_key(name) or key or ["Name"]}
        return validate(Entity, self.ask((SECTION, "entities", name), suggestion), self.questions.place)

    def referred_entity(self, name: str) -> str:
        """The entity that a lookup's property leads to."""
        keys = (SECTION, "lookups", name)
        likely = suggestions.entity_behind(name)
        if loosely(likely) == loosely(name) and not self.questions.has(*keys):
            return likely
        return suggestions.entity_name(self.ask(keys, likely))

    def processor(self, name: str, suggestion: dict[str, str], text: str) -> Processor:
        """What stands in for one of Optimizely's plug-ins."""
        return validate(Processor, self.ask((SECTION, "processors", name), suggestion, text), self.questions.place)

    def setting(self, written: str, is_text: bool = False) -> tuple[str, str | None]:
        """A setting's name here, and its value if that is known yet."""
        keys = ("settings", bindable_name(written.removeprefix("IntegrationConnector_")))
        value = self.ask(keys, None, f"This setting's value in Optimizely{', in quotes' if is_text else ''}.")
        return self.questions.spelled(keys)[-1], value

    def pasted_text(self, written: str) -> str:
        """The text to paste for a setting that cannot be bound. Until it is answered, the placeholder stays."""
        answer = self.ask((SECTION, "texts", written), None, "A name, a list of values or the like, written as SQL.")
        if answer is None:
            return "{" + written + "}"
        return answer


def bindable_name(written: str) -> str:
    """A name that can follow the colon of a placeholder."""
    name = re.sub("[^A-Za-z0-9_]+", "_", written).strip("_")
    if name[:1].isalpha():
        return name
    return f"p_{name}"
