"""Each run is a Prefect flow run and each step a task run, as a real server records them."""

import json
import os
import subprocess
import sys
from textwrap import dedent

import pytest

from support.prefect_server import eventually

ITEM = "CREATE TABLE item (sku VARCHAR(10) PRIMARY KEY, qty INTEGER)"
JOB = """
    steps:
      - name: first
        source: {{connection: inbox, files: {file}}}
        target: {{connection: shop, table: item}}
        on_failure: {on_failure}
      - name: second
        source: {{connection: inbox, files: good.csv}}
        target: {{connection: shop, table: item}}
"""


def of_run(api, kind, run):
    condition = {"logs": {"flow_run_id": {"any_": [run]}}} if kind == "logs" else {"flow_runs": {"id": {"any_": [run]}}}
    return api.post(f"/{kind}/filter", condition)


def python(workspace, api, code):
    done = subprocess.run(
        [sys.executable, "-c", dedent(code)],
        cwd=workspace.folder,
        env=os.environ | api.env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("file", "on_failure", "status", "code", "state", "tasks"),
    [
        ("good.csv", "stop", "success", 0, ("COMPLETED", "Completed"), ["Completed", "Completed"]),
        ("bad.csv", "stop", "warning", 3, ("COMPLETED", "Warning"), ["Warning", "Completed"]),
        ("none.csv", "continue", "error", 1, ("FAILED", "Error"), ["Failed", "Completed"]),
        ("none.csv", "stop", "failed", 1, ("FAILED", "Failed"), ["Failed", "Skipped"]),
        ("none.csv", "ignore", "success", 0, ("COMPLETED", "Completed"), ["Failed", "Completed"]),
    ],
)
def test_each_status_has_its_state_and_exit_code(
    workspace, sqlite, prefect_api, file, on_failure, status, code, state, tasks
):
    sqlite.run(ITEM)
    workspace.job(JOB.format(file=file, on_failure=on_failure))
    workspace.feed("sku,qty", "a,1", name="good.csv")
    workspace.feed("sku,qty", "a,1", "b,x", name="bad.csv")
    done = workspace.cli("run", "job", "--json", env=prefect_api.env)
    result = json.loads(done.stdout)
    assert (result["status"], done.returncode) == (status, code)
    flow_run = prefect_api.get(f"/flow_runs/{result['run']}")
    assert (flow_run["state_type"], flow_run["state_name"]) == state
    assert ("warning" in flow_run["tags"]) == (status == "warning")
    assert prefect_api.get(f"/flows/{flow_run['flow_id']}")["name"] == "job"

    def task_states():
        found = {task["name"]: task["state_name"] for task in of_run(prefect_api, "task_runs", result["run"])}
        assert found == dict(zip(["first", "second"], tasks, strict=True))
        return found

    eventually(task_states)


def test_run_job_takes_arrow_and_pandas(workspace, sqlite, prefect_api):
    sqlite.run(ITEM)
    workspace.step(source="given: true")
    printed = python(
        workspace,
        prefect_api,
        """
        import pandas, pyarrow
        from syncline.flows import run_job
        frame = pandas.DataFrame({"sku": ["a", "b"], "qty": [2, None]})
        for data in (pyarrow.table({"sku": ["a"], "qty": [1]}), frame):
            result = run_job("job", data=data)
            print(result.status, result.counts)
    """,
    )
    assert printed.splitlines() == ["success 1 read, 1 added", "success 2 read, 1 added, 1 changed"]
    assert sqlite.rows("item") == [("a", 2), ("b", None)]


WITH_PARAMETERS = """
    description: Items of one size
    parameters:
      qty: {type: integer, prompt: How many, required: true}
      size: {choices: [S, M], default: S}
      day: date
    steps:
      - source: {connection: inbox, files: feed.csv}
        target: {connection: shop, table: item}
        fields: {qty: {expr: ":qty"}}
"""


def test_a_job_is_an_ordinary_flow_with_a_typed_form(workspace, sqlite, prefect_api):
    sqlite.run(ITEM)
    workspace.job(WITH_PARAMETERS)
    workspace.feed("sku", "a")
    printed = python(
        workspace,
        prefect_api,
        """
        from prefect import flow
        from prefect.flows import load_flow_from_entrypoint
        from syncline.flows import load_flow

        @flow
        def mine():
            return load_flow("job")(qty="7")

        print(mine().status)
        print(load_flow_from_entrypoint("syncline.flows.jobs.job").parameters.model_dump_json())
    """,
    )
    status, schema = printed.splitlines()
    form = json.loads(schema)
    assert (status, sqlite.rows("item"), form["required"]) == ("success", [("a", 7)], ["qty"])
    assert (form["properties"]["qty"]["type"], form["properties"]["qty"]["description"]) == ("integer", "How many")
    assert (form["properties"]["size"]["enum"], form["properties"]["size"]["default"]) == (["S", "M"], "S")
    assert {"format": "date", "type": "string"} in form["properties"]["day"]["anyOf"]

    result = json.loads(
        workspace.cli("run", "job", "-p", "qty=8", "-p", "day=2026-01-31", "--json", env=prefect_api.env).stdout
    )
    stored = prefect_api.get(f"/flow_runs/{result['run']}")["parameters"]
    assert (stored, sqlite.rows("item")) == ({"qty": 8, "size": "S", "day": "2026-01-31", "full": False}, [("a", 8)])


def test_run_job_leaves_its_callers_process_alone(workspace, sqlite, prefect_api):
    sqlite.run(ITEM)
    workspace.step()
    workspace.feed("sku,qty", "a,1", "b,x")
    printed = python(
        workspace,
        prefect_api,
        """
        import gc, sys
        calls = []
        sys.setswitchinterval = gc.disable = gc.freeze = lambda *arguments: calls.append(arguments)
        from syncline.flows import run_job
        result = run_job("job")
        print(calls, list(result.rejects()["key"]), list(result.changes()["sku"]))
    """,
    )
    assert printed.strip() == "[] ['b'] ['a']"


PLUG_IN = """
from typing import Any, ClassVar

from syncline.connectors.connection import Connection, Options


class Frames(Connection):
    source_options: ClassVar[Any] = Options

    def address(self):
        return "frames"

    def open_source(self, options, source, context):
        import pandas
        import pyarrow
        from syncline.connectors.given import GivenSource

        frame = pandas.DataFrame({"sku": ["a", "b"], "qty": [1, None]})
        return GivenSource(pyarrow.table({"sku": list(frame["sku"]), "qty": pyarrow.array(frame["qty"])}))
"""


def test_a_plug_in_that_uses_pandas_gets_null_under_the_command_too(workspace, sqlite, prefect_api):
    sqlite.run(ITEM)
    workspace.write("site/frames.py", PLUG_IN)
    workspace.write("site/frames-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: frames\nVersion: 1\n")
    workspace.write("site/frames-1.dist-info/entry_points.txt", "[syncline.connectors]\nframes = frames:Frames\n")
    workspace.connect("erp", {"type": "frames"})
    workspace.step(source="connection: erp")
    done = workspace.cli("run", "job", env=prefect_api.env | {"PYTHONPATH": str(workspace.folder / "site")})
    assert done.returncode == 0, done.stdout + done.stderr
    assert sqlite.rows("item") == [("a", 1), ("b", None)]
