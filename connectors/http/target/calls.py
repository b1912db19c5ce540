"""What every target that is called shares."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ....definitions.document import Place
from ....delta.shape import Column, Shape
from ...files.outline import BadName, Outline, outline_of
from ...protocols import Caller, Traits
from ..messages import Request

JSON_BODY = {"Content-Type": "application/json"}


@dataclass
class WebTarget:
    name: str
    identity: str
    traits: Traits
    caller: Callable[[Shape], Caller]
    close: Callable[[], None] = lambda: None
    wanted: list[str] = field(default_factory=list)
    columns: Mapping[str, Column] | None = None
    primary_key: tuple[str, ...] = ()


def call_traits(**own: Any) -> Traits:
    return Traits(readable=False, transactional=False, idempotent=False, calls=True, **own)


def checked_outline(shape: Shape, format: str, place: Place, prefixes: Collection[str] = ()) -> Outline:
    try:
        return outline_of(shape, format, prefixes=prefixes)
    except BadName as error:
        raise place.error(f"the field {error}") from None


def pack(request: Request, **facts: Any) -> bytes:
    """A request as it is stored, with the facts that its reply is to be read by. Later versions must read this."""
    head = [request.method, request.path, dict(request.params), dict(request.headers), facts]
    return json.dumps(head).encode() + b"\n" + (request.body or b"")


def unpack(stored: bytes) -> tuple[Request, dict[str, Any]]:
    head, _, body = stored.partition(b"\n")
    method, path, params, headers, facts = json.loads(head)
    return Request(method, path, params, headers, body or None), facts
