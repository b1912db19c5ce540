"""Reads flow runs from Prefect's server."""

from collections.abc import Callable
from typing import Any, TypeVar

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.context import FlowRunContext

_PAGE_SIZE = 200
T = TypeVar("T")


def current_run() -> tuple[SyncPrefectClient, FlowRun]:
    """The flow run that this is called in, and its client."""
    context = FlowRunContext.get()
    assert context and context.flow_run and isinstance(context.client, SyncPrefectClient)
    return context.client, context.flow_run


def read_runs(client: SyncPrefectClient, **criteria: Any) -> list[FlowRun]:
    """All runs that meet the criteria, which are the fields of a `FlowRunFilter`."""
    return all_pages(client.read_flow_runs, flow_run_filter=FlowRunFilter(**criteria), sort=FlowRunSort.ID_DESC)


def all_pages(read: Callable[..., list[T]], **options: Any) -> list[T]:
    """Everything that one of the client's `read_` methods finds, page after page."""
    found: list[T] = []
    while True:
        page = read(**options, limit=_PAGE_SIZE, offset=len(found))
        found += page
        if len(page) != _PAGE_SIZE:
            return found
