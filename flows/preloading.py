"""Does ahead of time the work that every run's process begins with, and that depends on no project."""

from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module

from .startup import import_arrow_alone, importing, imports_done

# What most runs import sooner or later. Any other module is imported by the run that needs it.
_MODULES = (
    "prefect.main",
    "prefect.flow_engine",
    "prefect.task_engine",
    "prefect.utilities.visualization",
    "encodings.idna",
    "pydantic.v1",
    "numpy.ma",
    "sqlalchemy.dialects.sqlite",
    "syncline.state.database.sqlite",
    "syncline.flows.jobs",
    "syncline.tasks.pipeline",
    "syncline.tasks.job.sequencer",
    "syncline.connectors.files.source",
    "syncline.connectors.files.storage.folders",
    "syncline.connectors.files.delimited.reader",
    "syncline.connectors.sql.connect",
    "syncline.connectors.sql.statement_target",
    "syncline.connectors.sql.table_target",
    "syncline.connectors.sql.sqlite.database",
    "syncline.connectors.sql.postgres.database",
    "syncline.connectors.sql.postgres.seals",
)
# Pydantic builds each of these models' validators when it is first used.
_PREFECT_MODELS = {
    "prefect.client.schemas.objects": ("Artifact", "ArtifactCollection", "Flow", "FlowRun", "State", "TaskRun"),
    "prefect.client.schemas.actions": ("ArtifactCreate", "FlowRunUpdate", "LogCreate", "StateCreate"),
    "prefect.client.schemas.responses": ("DeploymentResponse", "OrchestrationResult"),
    "prefect.context": ("FlowRunContext", "TaskRunContext"),
}


def preload(further_modules: Iterable[str]) -> None:
    """Imports the usual modules and these. It reads no project, and opens no connection."""
    with importing():
        import_arrow_alone()
        for name in (*_MODULES, *further_modules):
            with suppress(ImportError):  # a driver that is not installed
                import_module(name)
        _build_models()
        imports_done()


def _build_models() -> None:
    """Builds the validators of the job language, and those that Prefect needs for a run."""
    from ..definitions.model import Model

    models = Model.__subclasses__()
    while models:
        model = models.pop()
        model.model_rebuild()
        models += model.__subclasses__()
    for module, names in _PREFECT_MODELS.items():
        for name in names:
            getattr(import_module(module), name).model_rebuild()
