"""The manual describes the product as it is."""

import re
from pathlib import Path

import pytest

from syncline.cli.commands import app, server_app
from syncline.connectors.files.connection import FilesConnection
from syncline.connectors.files.options import FileSourceOptions
from syncline.connectors.sql.options import SqlConnection, SqlSourceOptions, SqlTargetOptions
from syncline.definitions import fields, job, parameters, project
from syncline.tasks.checkup import check_project

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)
EXAMPLES = [
    pytest.param(text, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, text in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.mark.parametrize("text", EXAMPLES)
def test_every_example_validates(workspace, text):
    if re.search("^steps:", text, re.MULTILINE):
        workspace.configure(settings={"company": 1})
        for name in ("erp", "shop"):
            workspace.connect(name, {"type": "sql", "url": f"sqlite:///{name}.db"})
        workspace.job(text)
    else:
        workspace.write("syncline.yaml", text)
    assert check_project(project.load_project(workspace.folder), connect=False).problems == []


def test_every_key_of_the_language_is_in_the_manual():
    models = [project.ProjectFile, parameters.Parameter, fields.Field, fields.Check]
    models += [
        job.Job,
        job.Step,
        job.ChildRows,
        job.Child,
        job.Delete,
        job.Chunking,
        job.Repost,
        job.Filesets,
        job.WaitFor,
    ]
    models += [SqlConnection, SqlSourceOptions, SqlTargetOptions, FilesConnection, FileSourceOptions]
    keys = {key for model in models for key in model.known_keys()}
    assert [key for key in sorted(keys) if not re.search(rf"[`{{]{key}[`:]", MANUAL)] == []


def test_every_command_and_flag_is_in_the_manual():
    page = (ROOT / "docs" / "commands.md").read_text()
    commands = {
        f"syncline {prefix}{name}": group[name]
        for prefix, group in (("", app), ("server ", server_app))
        for name in group
        if name[0] != "-"
    }
    flags = {
        name
        for one in commands.values()
        if one.default_command
        for argument in one.assemble_argument_collection()
        for name in argument.names
        if re.match("--(?!no-|empty-)", name)
    }
    assert {"--full", "--json"} <= flags
    assert [word for word in (*commands, *flags) if word not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_and_named_test_exists(page):
    text = page.read_text()
    paths = [page.parent / link for link in re.findall(r"\]\((?!https?:)([^)#]+)", text)]
    paths += [ROOT / "tests" / name for name in re.findall(r"`(test_\w+\.py)`", text)]
    assert [path for path in paths if not path.exists()] == []
