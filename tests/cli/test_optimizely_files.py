"""The import's questions, and what it does to a project's files."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.optimizely import answer, export, imported, job, job_file, losses, problems, run_import, step
from support.workspace import Workspace
from syncline.cli.optimizely.layout import document
from syncline.definitions.document import read_document
from syncline.definitions.errors import DefinitionError


def outcomes(report):
    return [one["outcome"] for one in report["jobs"]]


def edit(path, old="title", new="title || '!' as title"):
    path.write_text(text := path.read_text().replace(old, new, 1))
    return text


def test_from_an_empty_folder_to_a_valid_project(tmp_path):
    workspace = Workspace.at(tmp_path)
    export(workspace, job(step(where="cono = {Company}"), name="Items: \x1b[2J\nall", Colour="red"))
    done = workspace.cli("import", "optimizely", "export.json")
    assert (done.returncode, "'Colour' is not known" in done.stdout, "\x1b" in done.stdout) == (3, True, False)
    checked = workspace.cli("validate")
    named = [line.split("'")[1] for line in checked.stderr.splitlines()]
    questions = ["connections.erp", "connections.shop", "settings.Company", "optimizely.entities.Product"]
    assert (checked.returncode, named) == (2, [*questions, "waits_for"])
    answer(workspace, Company="1")
    assert (outcomes(run_import(workspace, tmp_path / "export.json")), problems(workspace)) == (["updated"], [])


def test_only_the_jobs_that_depend_on_an_open_question_wait(workspace, sqlite):
    imported(workspace, export(workspace, job()))
    second = export(workspace, job(step(where="a = {Site}"), name="Other"), name="second")
    assert run_import(workspace, second)["jobs"][0]["waits_for"] == ["second database", "Site"]
    assert workspace.request("job")
    with pytest.raises(DefinitionError, match=r"other\.yaml:2: .* import second\.json again"):
        workspace.request("other")
    answer(workspace)  # which leaves the setting without a value
    assert run_import(workspace, second)["jobs"][0]["waits_for"] == ["Site"]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# mine",
        "---\nconnections:\n    shop:   # ours\n      type: sql\n      url: 'sqlite:///a'\n# next\nsettings: {a: 007}",
        "settings:\r\n  a: |\r\n    two\r\n    lines\r\n\r\nconnections: {}\r\n",
        '{"settings": {"a": "é😀"}, "optimizely": {"skip": []}}',
        "settings: &all\n  a: 1\nenvironments:\n  pilot: {memory: 1GB}\n",
    ],
)
def test_questions_are_added_to_syncline_yaml_and_nothing_is_lost(workspace, text):
    path = workspace.write("syncline.yaml", text)
    path.chmod(0o600)
    file = export(workspace, job(step(where="a = {Site}"), NotifyEmail="a@example.com"))
    run_import(workspace, file)
    after = path.read_bytes().decode()
    letters = iter(after)
    assert all(letter in letters for letter in text if letter != " "), after
    assert path.stat().st_mode & 0o777 == 0o600
    assert (outcomes(run_import(workspace, file)), path.read_bytes().decode()) == (["unchanged"], after)
    imported(workspace, file, Site="1")


def test_a_layout_that_cannot_be_added_to_is_left_alone(workspace):
    path = workspace.write(
        "syncline.yaml", text := "settings: &all\n  a: 1\nenvironments:\n  pilot: {settings: *all}\n"
    )
    report = run_import(workspace, export(workspace, job(step(where="a = {Site}"))))
    assert (report["exit"], "Add 'settings.Site'" in report["error"], path.read_text()) == (2, True, text)


def test_an_edit_made_before_answering_stands(workspace):
    run_import(workspace, file := export(workspace, job()))
    edit(workspace.folder / "jobs/job.yaml")
    report = imported(workspace, file)
    assert (report["exit"], outcomes(report)) == (0, ["kept"])
    assert job_file(workspace)["steps"][0]["source"]["select"] == "sku, title || '!' as title"


def test_a_new_version_of_an_edited_job_goes_beside_it(workspace):
    imported(workspace, export(workspace, job(Id="1")))
    moved = workspace.write("jobs/erp/items.yaml", (workspace.folder / "jobs/job.yaml").read_text())
    (workspace.folder / "jobs/job.yaml").unlink()
    mine = edit(moved)
    report = run_import(workspace, file := export(workspace, job(step(rows="parts"), Id="1")))
    assert (report["exit"], report["jobs"][0]["new_version"]) == (3, "jobs/erp/items.yaml.imported")
    half_done = edit(beside := workspace.folder / "jobs/erp/items.yaml.imported")
    assert run_import(workspace, file)["jobs"][0]["new_version"] == "jobs/erp/items.yaml.imported2"
    assert (moved.read_text(), beside.read_text(), "from: parts" in half_done) == (mine, half_done, True)
    beside.replace(moved)
    assert (outcomes(run_import(workspace, file)), problems(workspace)) == (["kept"], [])


def test_a_job_that_runs_is_replaced_only_by_one_that_can(workspace):
    imported(workspace, export(workspace, job(name="Jöb")))
    report = run_import(workspace, file := export(workspace, job(step(where="a = {Site}"), name="Jöb")))
    assert (report["exit"], outcomes(report), bool(workspace.request("job"))) == (3, ["waiting"], True)
    assert outcomes(imported(workspace, file, Site="1")) == ["updated"]


def test_a_name_that_is_taken_is_not_written_over(workspace, sqlite):
    workspace.step()
    mine = (workspace.folder / "jobs/job.yaml").read_text()
    imported(workspace, export(workspace, job(Id="1"), job(Id="2", name="../JOB")))
    report = run_import(workspace, export(workspace, job(Id="3", LinkedJobId="1"), name="second"))
    assert (report["jobs"][0]["file"], (workspace.folder / "jobs/job.yaml").read_text()) == ("jobs/job-4.yaml", mine)
    assert "{job: job-2," in (workspace.folder / "jobs/job-4.yaml").read_text()


def test_a_skipped_job_is_not_written(workspace):
    workspace.configure(optimizely={"skip": ["Old Job"]})
    assert [one["name"] for one in imported(workspace, export(workspace, job(), job(name="Old Job")))["jobs"]] == [
        "Job"
    ]


def test_a_connection_gives_only_its_name(workspace):
    connection = {"Name": "Live ERP", "Password": "hunter2", "ConnectionString": "pwd=hunter2"}
    report = imported(workspace, export(workspace, job(IntegrationConnection=connection)))
    assert job_file(workspace)["steps"][0]["source"]["connection"] == "live_erp"
    assert "hunter2" not in str(report) + "".join(path.read_text() for path in workspace.folder.rglob("*.yaml"))


def _camel(data):
    if isinstance(data, dict):
        return {key[0].lower() + key[1:]: _camel(value) for key, value in data.items()}
    return [_camel(one) for one in data] if isinstance(data, list) else data


@pytest.mark.parametrize(
    "content",
    [
        json.dumps([job()]).encode("utf-16"),
        json.dumps(job(Description=None, MaxRetries="0", DebuggingEnabled="False")).encode("utf-8-sig"),
        json.dumps({"@odata.context": "", "value": _camel([job()])}).encode(),
    ],
    ids=["utf-16", "one job", "odata"],
)
def test_other_spellings_of_an_export(workspace, content):
    imported(workspace, export(workspace, job()))
    report = run_import(workspace, workspace.write("export.json", content))
    assert (outcomes(report), losses(report)) == (["unchanged"], [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'[\n{"Name": ', "export.json:2: this is not valid JSON"),
        (b'["\xe9"]', "Save the file as UTF-8"),
        (b"[]", "there is no job"),
        (b'{"products": []}', "in job 1, Name is missing"),
        (b'[{"Name": "a", "Name": "b"}]', "'Name' appears twice"),
        (json.dumps([job(step(Sequence="x"))]), "JobDefinitionSteps[0].Sequence cannot be read"),
        (json.dumps([job(), job(MaxRetries=1)]), "of another job"),
    ],
)
def test_a_bad_export_changes_nothing(tmp_path, content, message):
    workspace = Workspace.at(tmp_path)
    report = run_import(workspace, file := workspace.write("export.json", content))
    assert (report["exit"], message in report["error"], list(tmp_path.iterdir())) == (2, True, [file])


@given(st.text(st.characters(codec="utf-8") | st.sampled_from("a1 \n\t:#-,{['\"")))
def test_any_text_is_read_back_as_it_was(tmp_path_factory, text):
    data = {"a": text, "b": {"c": [text], text: text}, "steps": [{"where": text}]}
    (path := tmp_path_factory.getbasetemp() / "layout.yaml").write_text(document(data), encoding="utf-8")
    assert read_document(path, "")[0] == data
