"""The parameters of a job and of its steps, which here all belong to the job."""

from keyword import iskeyword

from pydantic import ValidationError

from ...definitions import parameters
from ...definitions.names import loosely
from ...definitions.secrets import SECRET_NAME
from .draft import Draft, bindable_name
from .export import ExportedParameter

PROCEDURE = "storedprocedurename"

_TYPES = {
    "String": "text",
    "Number": "decimal",
    "Decimal": "decimal",
    "Integer": "integer",
    "Boolean": "boolean",
    "Date": "date",
    "DateTime": "datetime",
    "RelativeDateTime": "relative_date",
    "SystemSetting": "setting",
    "ApplicationSetting": "setting",
}


def declare(declared: list[ExportedParameter], draft: Draft) -> None:
    """Adds the parameters to the draft, and notes the `:name` by which its SQL takes each."""
    for parameter in sorted(declared, key=lambda parameter: parameter.sequence):
        draft.check(parameter)
        loose_name = loosely(parameter.name)
        if loose_name == PROCEDURE and loosely(draft.job.post_processor) == "executestoredprocedure":
            continue
        kind = draft.choose("ValueType", parameter.value_type, _TYPES, "String")
        if kind == "setting":
            name, _ = draft.setting(parameter.default_value or parameter.name)
        else:
            options = {"type": kind, "default": _default(parameter, kind, draft), "prompt": parameter.prompt}
            options = {key: value for key, value in options.items() if value is not None}
            name = _name_for(parameter, options, draft)
            draft.parameters[name] = options
        draft.bind_names[loose_name] = name


def _name_for(parameter: ExportedParameter, options: dict[str, str], draft: Draft) -> str:
    """The parameter's name here. It gets a number if another step has a different one of that name."""
    stem = bindable_name(parameter.name)
    if iskeyword(stem) or stem in parameters.RESERVED_PARAMETERS:
        stem += "_"
    name = stem
    number = 1
    while name in draft.parameters and draft.parameters[name] != options:
        number += 1
        name = f"{stem}{number}"
    return name


def _default(parameter: ExportedParameter, kind: str, draft: Draft) -> str | None:
    if parameter.default_value and SECRET_NAME.search(parameter.name):
        draft.lose(f"The default of {parameter.name} may be a secret, and is left out. Add a setting of that name.")
        return None
    try:
        return parameters.Parameter.model_validate({"type": kind, "default": parameter.default_value}).default
    except ValidationError:
        draft.lose(f"The default of {parameter.name}, '{parameter.default_value}', is no {kind}, and is left out.")
        return None
