"""The steps that are not data steps, and the keys that every step has."""

import json
import sys
import time
import zipfile
from datetime import date, timedelta

import pytest

from support.prefect_server import eventually
from support.workspace import counts, notes
from syncline.connectors.sql.sql_text import statements_in
from syncline.definitions.errors import DefinitionError, UsageError
from syncline.definitions.project import load_project
from syncline.tasks.run_modes import RepostRun
from syncline.tasks.validate.project import check_project

ITEM = "CREATE TABLE item (sku VARCHAR(10) PRIMARY KEY, qty INTEGER)"
LOAD = "source: {connection: inbox, files: feed.csv}, target: {connection: shop, table: item}"
PYTHON = json.dumps(sys.executable)


def statuses(result):
    return {step.name: step.status for step in result.steps}


def test_a_sql_step_binds_its_values_and_counts_its_rows(workspace, shop):
    shop.run(ITEM, "INSERT INTO item VALUES ('a', 1), ('b', 2), ('c', 3)")
    workspace.job("""
        parameters: {sku: text, qty: integer}
        steps:
          - connection: shop
            sql: |
              insert into item values (:sku, :qty); -- a comment; with a semicolon
              update item set qty = qty + 10 where sku like 'a%' or sku = ';';
              delete from item where qty in (2, 3);
    """)
    result = workspace.run(parameters={"sku": "x'); --", "qty": "7"})
    assert (counts(result), result.no_data) == ({"added": 1, "changed": 1, "deleted": 2}, False)
    assert shop.rows("item") == [("a", 11), ("x'); --", 7)]


def test_mariadbs_own_comments_and_quotes_stay_text(workspace, mariadb):
    mariadb.run(ITEM, "INSERT INTO item VALUES ('a', 1)")

    def run(sql):
        workspace.job(json.dumps({"parameters": {"sku": "text"}, "steps": [{"connection": "shop", "sql": sql}]}))
        return workspace.run(parameters={"sku": "b"})

    assert counts(run("insert into item values (:sku, 2) # not yet; delete from item")) == {"added": 1}
    assert counts(run(r"""insert into item values ('c\';#', 3), ("d\";\\", 4); # done""")) == {"added": 2}
    assert "unclear whether ':sku' is a parameter" in run(r"insert into item values ('e\' :sku \'', 5)").error
    assert mariadb.rows("item") == [("a", 1), ("b", 2), ("c';#", 3), ('d";\\', 4)]


@pytest.mark.parametrize(("transaction", "left"), [("true", []), ("false", [("a", 1)])])
def test_a_sql_step_is_one_transaction_unless_told_otherwise(workspace, shop, transaction, left):
    shop.run(ITEM)
    twice = "\"insert into item values ('a', 1)\""
    workspace.job(f"steps: [{{connection: shop, transaction: {transaction}, sql: [{twice}, {twice}]}}]")
    result = workspace.run()
    assert "jobs/job.yaml:1: statement 2 of 2 (INSERT) failed" in result.error
    assert (result.status, shop.rows("item")) == ("failed", left)


@pytest.mark.parametrize(
    ("sql", "no_data"),
    [
        ("update item set qty = 0 where sku = 'z'", True),
        ("update item set qty = qty", False),
        ("select 1 from item where qty > 5", True),
        ("select 1 from item", False),
        ("delete from item where qty > 5; select 1", True),
        ("create table other (n integer)", False),
    ],
)
def test_no_row_affected_is_no_data(workspace, shop, sql, no_data):
    shop.run(ITEM, "INSERT INTO item VALUES ('a', 1)")
    workspace.job(f"""
        steps:
          - {{connection: shop, sql: "{sql}", on_no_data: stop}}
          - command: ["true"]
    """)
    result = workspace.run()
    assert (result.status, result.no_data) == ("success", no_data)
    assert statuses(result) == {"sql": "success", "true": "skipped" if no_data else "success"}


def test_a_script_is_not_cut_inside_a_body():
    trigger = "create trigger t after insert on a begin update b set n = case when 1 then 2 end; delete from c; end"
    procedure = "CREATE PROCEDURE p() BEGIN IF 1 THEN SELECT 1; END IF; CASE 1 WHEN 1 THEN SELECT 2; END CASE; END"
    function = "create function f() returns int as $$ begin return 1; end $$ language plpgsql"
    parts = [trigger, "begin", procedure, function, "select case when 1 then 2 end"]
    assert statements_in([";\n".join(parts) + "; -- done"]) == parts


def test_a_sql_step_may_make_a_sqlite_file(workspace):
    workspace.connect("shop", {"type": "sql", "url": "sqlite:///new.db"})
    workspace.job(f'steps: [{{connection: shop, sql: "{ITEM}"}}, {{{LOAD}}}]')
    workspace.feed("sku,qty", "a,1")
    assert counts(workspace.run(), 1) == {"added": 1}


@pytest.mark.parametrize("kind", ["postgres", "mariadb", "general"])
def test_a_procedure_takes_its_arguments_in_order(workspace, new_database, kind):
    shop = new_database(kind, "shop")
    body = "BEGIN INSERT INTO item VALUES (s, q); END"
    shop.run(
        ITEM,
        f"CREATE PROCEDURE put(s VARCHAR(10), q INT) {f'LANGUAGE plpgsql AS $${body}$$' if shop.is_postgres else body}",
    )
    workspace.job('parameters: {sku: text}\nsteps: [{connection: shop, procedure: put, arguments: [":sku", 4]}]')
    result = workspace.run(parameters={"sku": "it's"})
    assert (statuses(result), result.no_data, shop.rows("item")) == ({"put": "success"}, False, [("it's", 4)])
    assert "uplicate" in workspace.run(parameters={"sku": "it's"}).error


def test_a_command_gets_parameters_as_arguments_and_no_shell(workspace):
    workspace.configure(settings={"company": 7})
    workspace.write("show.py", "import os, sys; print(sys.argv[1:], os.environ['WHO'], os.environ['SYNCLINE_JOB'])")
    workspace.job(f"""
        parameters: {{text: text, unset: text}}
        steps:
          - command: [{PYTHON}, show.py, ":text", "--company=:company", ":unset", "::text", "say :text", "$HOME"]
            env: {{WHO: ":company"}}
    """)
    result = workspace.run(parameters={"text": "a b; touch x"})
    assert (result.status, result.no_data) == ("success", False)
    assert "['a b; touch x', '--company=7', '', ':text', 'say :text', '$HOME'] 7 job" in workspace.backend.lines


def test_a_command_that_fails_shows_the_end_of_its_output_without_secrets(workspace, monkeypatch):
    monkeypatch.setenv("ERP_PASSWORD", "an-unused-secret")
    workspace.connect(
        "erp", {"type": "sql", "url": "postgresql://etl@erp.example.com/erp", "password": "${ERP_PASSWORD}"}
    )
    workspace.job("steps: [{command: [sh, -c, 'echo no login $ERP_PASSWORD >&2; exit 4']}]")
    assert workspace.run().error.endswith("jobs/job.yaml:1: sh exited with 4. Its output ends: no login ***")
    assert "an-unused-secret" not in str(workspace.backend.lines)


def test_a_python_step_takes_the_parameters_that_it_names(workspace):
    workspace.write(
        "chores.py", "def tidy(day, keep=3):\n    print(repr(day), keep, end='')\n    return 0\ndef bad(): 1 / 0"
    )
    workspace.job("""
        parameters: {day: date, keep: integer, other: text}
        steps:
          - python: chores:tidy
          - python: chores:bad
    """)
    result = workspace.run(parameters={"day": "2026-03-01"})
    assert "datetime.date(2026, 3, 1) 3" in workspace.backend.lines
    assert (result.steps[0].name, result.steps[0].found_data) == ("tidy", False)
    assert result.error.endswith("chores:bad failed: ZeroDivisionError: division by zero (chores.py:4)")


def test_a_function_that_fails_is_heard_although_its_output_is_slow_to_log(workspace, monkeypatch):
    workspace.write("noisy.py", "def work():\n    print('row\\n' * 150)\n    raise ValueError('no stock')\n")
    workspace.job("steps: [{python: 'noisy:work'}]")
    monkeypatch.setattr(workspace.backend, "log", lambda level, text, step: time.sleep(0.01))
    result = workspace.run()
    assert result.status == "failed"
    assert "ValueError: no stock" in result.error


def test_a_job_step_passes_parameters_and_takes_the_status_of_its_job(workspace, sqlite):
    sqlite.run(ITEM, "CREATE TABLE seen (day TEXT)")
    workspace.step(name="load")
    workspace.job(
        "parameters: {day: relative_date}\nsteps: [{connection: shop, sql: 'insert into seen values (:day)'}]", "note"
    )
    workspace.job("parameters: {since: relative_date}\nsteps: [{job: load}, {job: note, parameters: {day: ':since'}}]")
    workspace.feed("sku,qty", "a,1", "b,x")
    result = workspace.run(parameters={"since": -2})
    assert (result.status, statuses(result)) == ("warning", {"load": "warning", "note": "success"})
    assert [run.job for run in result.linked] == ["load", "note"]
    assert sqlite.rows("seen") == [(str(date.today() - timedelta(days=2)),)]
    (workspace.folder / "inbox/feed.csv").unlink()
    assert statuses(workspace.run()) == {"load": "failed", "note": "skipped"}


def test_a_secret_is_not_made_a_parameter_of_another_job(workspace, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "a-token-to-keep")
    workspace.configure(settings={"token": "${API_TOKEN}"})
    workspace.job("parameters: {text: text}\nsteps: [{command: ['true']}]", "other")
    workspace.job("steps: [{job: other, parameters: {text: ':token'}}]")
    result = workspace.run()
    assert ("this is a secret" in result.error, result.linked) == (True, ())


def test_steps_that_need_a_failed_one_are_skipped_and_the_others_go_on(workspace):
    workspace.job("""
        steps:
          - {name: last, command: ["true"], needs: needy}
          - {name: bad, command: ["false"], on_failure: continue}
          - {name: needy, command: ["true"], needs: bad}
          - {name: expected, command: ["false"], on_failure: ignore}
          - {name: off, command: ["false"], enabled: false}
          - {name: free, command: ["true"], needs: [expected, off]}
    """)
    result = workspace.run()
    assert result.status == "error"
    assert list(statuses(result).items()) == [
        *[("bad", "failed"), ("needy", "skipped"), ("last", "skipped")],
        *[("expected", "failed"), ("off", "skipped"), ("free", "success")],
    ]
    assert statuses(workspace.run(only_steps=["last"])) == {"last": "success"}
    with pytest.raises(UsageError, match="'off' is not enabled"):
        workspace.run(only_steps=["off"])


def test_a_step_is_retried_and_only_its_last_attempt_counts(workspace, sqlite):
    sqlite.run(ITEM)
    workspace.write(
        "flaky.py", "calls = []\ndef twice(rows):\n    calls.append(1)\n    assert len(calls) > 2\n    return rows"
    )
    workspace.step("on_rows: flaky:twice\nretries: 2\nretry_delay: 0")
    workspace.feed("sku,qty", "a,1", "b,x")
    result = workspace.run()
    assert (counts(result), workspace.rejects(result, "key")) == ({"added": 1, "rejected": 1}, [("b",)])
    assert "Attempt 2 failed" in notes(result)
    workspace.job("steps: [{command: [sh, -c, 'echo x >> tries; exit 1'], retries: 2, retry_delay: 0}]")
    assert (workspace.run().status, (workspace.folder / "tries").read_text()) == ("failed", "x\nx\nx\n")


def test_appended_rows_are_not_appended_again_by_a_retry(workspace, sqlite):
    sqlite.run("CREATE TABLE item (sku TEXT)")
    workspace.write("after.py", "def fail(rows): raise OSError")
    workspace.step("mode: append\non_result: after:fail\nretries: 2\nretry_delay: 0")
    workspace.feed("sku", "a")
    assert (workspace.run().status, sqlite.rows("item")) == ("failed", [("a",)])


def meeting(own, other):
    """A command that ends only while the other one runs too."""
    return f"command: [sh, -c, 'touch {own}; until [ -e {other} ]; do sleep 0.02; done'], timeout: 20s, name: {own}"


def test_parallel_steps_run_at_once_and_lookups_order_them(workspace, sqlite):
    sqlite.run("CREATE TABLE vendor (id ID, number TEXT)", "CREATE TABLE item (sku TEXT PRIMARY KEY, vendor_id INT)")
    workspace.job(f"""
        parallel: 3
        steps:
          - {{{LOAD}, fields: {{vendor_id: {{lookup: vendor, match: {{number: number}}}}}}}}
          - {{{meeting("a", "b")}}}
          - {{{meeting("b", "a")}}}
          - {{source: {{connection: inbox, files: vendors.csv}}, target: {{connection: shop, table: vendor}},
             key: number, needs: [a, b]}}
    """)
    workspace.feed("sku,number", "a,V1")
    workspace.feed("number", "V1", name="vendors.csv")
    assert (workspace.run().status, sqlite.rows("item")) == ("success", [("a", 1)])


def test_the_run_goes_on_past_a_background_step_and_waits_for_it_at_the_end(workspace):
    workspace.job(f"""
        steps:
          - {{{meeting("a", "b")}, background: wait}}
          - {{{meeting("b", "a")}}}
          - {{name: late, command: [sh, -c, "sleep 0.2; exit 1"], background: wait}}
    """)
    assert statuses(workspace.run()) == {"a": "success", "b": "success", "late": "failed"}


def test_a_detached_step_outlives_its_run(workspace):
    script = "for n in $(seq 600); do [ -e go ] && break; sleep 0.05; done; touch done; exit 1"
    workspace.job(f"steps: [{{command: [sh, -c, '{script}'], background: detach}}]")
    assert (workspace.run().status, (workspace.folder / "done").exists()) == ("success", False)
    workspace.write("go", "")
    eventually((workspace.folder / "done").exists)


def test_a_queue_takes_the_files_that_a_command_before_it_brings(workspace, sqlite):
    sqlite.run(ITEM)
    queue = "{{name: {0}, source: {{connection: inbox, files: '{0}*.csv', archive: done}}, "
    queue += "target: {{connection: shop, table: item}}}}"
    workspace.job(f"steps: [{queue.format('a')}, {{command: [cp, b1.csv, a2.csv, inbox]}}, {queue.format('b')}]")
    workspace.feed("sku,qty", "a,1", name="a1.csv")
    workspace.write("b1.csv", "sku,qty\nb,1\n")
    workspace.write("a2.csv", "sku,qty\nlate,1\n")
    assert (workspace.run().status, sqlite.rows("item", "sku")) == ("success", [("a",), ("b",)])
    assert [path.name for path in workspace.folder.glob("inbox/*.csv")] == ["a2.csv"]


def test_under_filesets_a_command_runs_once_for_each(workspace, sqlite):
    sqlite.run(ITEM)
    workspace.job(f"""
        filesets: {{connection: inbox, each: "*.zip"}}
        steps:
          - {{{LOAD}}}
          - command: [sh, -c, 'echo $SYNCLINE_FILESET >> seen; test -e ok']
          - {{command: ["false"], enabled: false}}
    """)
    for name in "ab":
        with zipfile.ZipFile(workspace.folder / f"inbox/{name}.zip", "w") as archive:
            archive.writestr("feed.csv", f"sku,qty\n{name},1\n")
    assert workspace.run().status == "failed"
    workspace.write("ok", "")
    assert counts(workspace.run()) == {"added": 1}
    assert (workspace.run().no_data, list(workspace.folder.glob("inbox/*.zip"))) == (True, [])
    assert (workspace.folder / "seen").read_text().split() == ["a.zip", "a.zip", "b.zip"]


@pytest.mark.parametrize("filesets", [True, False])
def test_a_step_that_had_its_file_in_an_unfinished_run_does_not_stop_the_next(workspace, sqlite, filesets):
    sqlite.run(ITEM)
    source = f"source: {{connection: inbox, files: feed.csv{'' if filesets else ', archive: done'}}}"
    workspace.job(f"""
        {"filesets: {connection: inbox, each: feed.csv}" * filesets}
        steps:
          - {{{source}, target: {{connection: shop, table: item}}, on_no_data: stop}}
          - {{{source}, target: {{connection: shop, table: other}}}}
    """)
    workspace.feed("sku,qty", "a,1")
    assert workspace.run().status == "failed"
    sqlite.run(ITEM.replace("item", "other"))
    assert (workspace.run().status, sqlite.rows("other")) == ("success", [("a", 1)])


def test_plan_names_what_would_run_and_runs_none(workspace, sqlite):
    sqlite.run(ITEM, "INSERT INTO item VALUES ('a', 1)")
    workspace.job(f"""
        steps: [{{connection: shop, sql: delete from item}}, {{{LOAD}, needs: sql}}]
        then: [{{command: [touch, a b], when: failed}}]
    """)
    workspace.feed("sku,qty", "a,2")
    result, _ = workspace.plan()
    assert (notes(result, 0), counts(result, 1)) == ("Would run on 'shop': delete from item", {"changed": 1})
    assert notes(result, 2) == "On failed, would run the command: touch 'a b'"
    assert (sqlite.rows("item"), (workspace.folder / "a b").exists()) == ([("a", 1)], False)


def test_approve_and_reposts_run_only_data_steps(workspace, sqlite):
    sqlite.run("CREATE TABLE vendor (id ID, number TEXT)", "CREATE TABLE item (sku TEXT PRIMARY KEY, vendor_id INT)")
    workspace.job(f"""
        steps:
          - command: [sh, -c, echo step >> seen]
          - {{{LOAD}, delete: remove,
             fields: {{vendor_id: {{lookup: vendor, match: {{number: number}}, if_missing: defer}}}}}}
        then: [{{command: [sh, -c, echo then >> seen]}}]
    """)
    workspace.feed("sku,number", "a,", "b,")
    workspace.run()
    workspace.feed("sku,number", "a,", "c,V1")
    assert workspace.approve(workspace.run()).counts.deleted == 1
    sqlite.run("INSERT INTO vendor (number) VALUES ('V1')")
    (workspace.folder / "inbox/feed.csv").unlink()
    assert counts(workspace.run(mode=RepostRun())) == {"added": 1}
    assert (workspace.folder / "seen").read_text().split() == ["step", "then"] * 2


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("command: ls -l", "must be a list of the program and its arguments"),
        ("comand: [ls]", "unknown key 'comand'. Did you mean 'command'?"),
        ("sql: select 1", "'sql' needs a 'connection'"),
        ("{sql: select 1, connection: inbox}", "needs a sql connection"),
        ("{sql: 'begin; select 1; commit', connection: shop}", "one transaction already"),
        ("{sql: 'select :nobody', connection: shop}", "':nobody' is neither a parameter nor a setting"),
        ("{sql: select 1, connection: shop, background: detach}", "only a command, python or job step"),
        ("{sql: select 1, command: [ls]}", "exactly one of"),
        ("{procedure: p, connection: shop}", "SQLite has no procedures"),
        ("{procedure: 'p(1)', connection: shop}", "must be just a name"),
        ("{command: [ls], transaction: false}", "'transaction' has no effect beside 'command'"),
        ("{command: [ls], on_no_data: stop}", "a command counts no rows"),
        ("{command: [ls], timeout: 0}", "For no limit, write unlimited"),
        ("{command: [ls], needs: fist}", "no step 'fist'. Did you mean 'first'?"),
        ("{command: [ls], needs: ls}", "these steps need each other: ls → ls"),
        ("job: jab", "there is no job 'jab'. Did you mean 'job'?"),
    ],
)
def test_a_wrong_step_is_refused_with_its_line(workspace, sqlite, step, message):
    workspace.job(f"steps:\n  - {{name: first, command: ['true']}}\n  - {step}\n")
    with pytest.raises(DefinitionError, match=r"^jobs/job.yaml:3: ") as error:
        workspace.request()
    assert message in str(error.value)


def test_validate_with_connect_looks_for_programs_and_functions(workspace):
    workspace.write("duties.py", "def tidy(dya): pass")
    workspace.job(
        "parameters: {day: date}\nsteps:\n  - command: [./nothing]\n  - python: duties:tidy\n  - command: [touch, x]"
    )
    first, second = check_project(load_project(workspace.folder), connect=True).problems
    assert first.startswith("jobs/job.yaml:3: cannot start './nothing'")
    assert second.endswith("takes 'dya', which is not a parameter of the job. Did you mean 'day'?")
    assert not (workspace.folder / "x").exists()
