"""The `demo` command."""

from dataclasses import replace
from pathlib import Path

from ..definitions.project import load_project
from ..examples import shop
from ..flows.server import prefect_server
from ..state.folders import make_home
from ..tasks.job import Request
from ..tasks.validation import load_checked
from .commands import Common
from .reports import command, print_plan
from .running import run_requests
from .terminal import paint, print_json, remark, say


def run_demo(folder: Path, common: Common) -> int:
    def tell(text: str) -> None:
        (remark if common.json else say)(text)

    shop.create(folder)
    common = replace(common, project=folder)
    project = load_project(folder, common.env)
    requests = [Request(project, load_checked(project, name)) for name in shop.JOBS]
    tell(f"Made a sample project in {folder}: an ERP, a warehouse's files and a shop. Starting Prefect…")
    with prefect_server(make_home(project)):
        tell(paint("\nDay one: the shop is empty, so everything is added.", "bold"))
        results = run_requests(requests, common, tip=False)
        shop.next_day(folder)
        tell(paint("\nDay two: a few things have changed. This is the plan for the catalogue:", "bold"))
        if not common.json:
            from ..tasks.preview import preview

            print_plan(*preview(requests[0], limit=3))
        tell(paint("\nOnly the differences are written, and two bad lines in the stock file are named.", "bold"))
        results += run_requests(requests, common, tip=False)
    tell(f"\nThe jobs are in {folder / 'jobs'}. To see these runs in the dashboard: {command('server start', common)}")
    if common.json:
        print_json({"project": str(project.folder), "runs": [result.to_json() for result in results]})
    return 1 if any(result.error for result in results) else 0
