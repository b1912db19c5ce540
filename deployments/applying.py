"""Makes a server's deployments match the entries, and touches only those that differ."""

from collections.abc import Iterable, Mapping
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.filters import DeploymentFilter, DeploymentFilterName
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.sorting import DeploymentSort
from prefect.events import DeploymentEventTrigger

from ..flows.due_runs import schedule_next_runs
from ..flows.runs import all_pages
from ..flows.schedules import as_prefect
from .entries import DeploymentEntry

Deployments = Mapping[str, DeploymentResponse]  # by entrypoint


def read_deployments(client: SyncPrefectClient, name: str) -> Deployments:
    """The server's deployments of this name, by entrypoint."""
    chosen = DeploymentFilter(name=DeploymentFilterName(any_=[name]))
    found = all_pages(client.read_deployments, deployment_filter=chosen, sort=DeploymentSort.CREATED_DESC)
    return {deployment.entrypoint or "": deployment for deployment in found}


def apply(client: SyncPrefectClient, entry: DeploymentEntry, present: Deployments) -> UUID:
    """Creates or updates the entry's deployment, unless it is up to date, and returns its id.

    `paused` and `active` are never sent, so that they stay as an operator has set them.
    """
    keys = entry.keys
    known = present.get(keys["entrypoint"])
    if known and known.version == entry.version:
        return known.id
    pool = keys.get("work_pool", {})
    schedules = [
        DeploymentScheduleCreate(schedule=as_prefect(rule), slug=rule["slug"], parameters=rule["parameters"])
        for rule in keys.get("schedules", ())
    ]

    def send(version: str | None) -> UUID:
        return client.create_deployment(
            known.flow_id if known else client.create_flow_from_name(entry.flow.name),
            keys["name"],
            version=version,
            entrypoint=keys["entrypoint"],
            description=entry.flow.description,
            tags=keys["tags"],
            schedules=schedules,
            parameter_openapi_schema=entry.form,
            work_pool_name=pool.get("name"),
            work_queue_name=pool.get("work_queue_name"),
            job_variables=pool.get("job_variables"),
            pull_steps=keys.get("pull"),
        )

    if "triggers" in keys:
        # The version comes last: if this is cut short, it is done again.
        deployment_id = send(None)
        _delete_automations(client, deployment_id)
        for trigger in map(DeploymentEventTrigger.model_validate, keys["triggers"]):
            trigger.set_deployment_id(deployment_id)
            client.create_automation(trigger.as_automation())
    deployment_id = send(entry.version)
    if entry.is_imminent and not (known and known.paused):
        schedule_next_runs(client, deployment_id)
    return deployment_id


def remove(client: SyncPrefectClient, deployments: Iterable[DeploymentResponse]) -> None:
    """Deletes the deployments and their automations. Their past runs stay."""
    for deployment in deployments:
        _delete_automations(client, deployment.id)
        client.delete_deployment(deployment.id)


def _delete_automations(client: SyncPrefectClient, deployment: UUID) -> None:
    client.delete_resource_owned_automations(f"prefect.deployment.{deployment}")
