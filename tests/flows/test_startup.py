"""What a command puts off to start sooner still works when it is needed."""

import subprocess
import sys

SCRIPT = """
import sys
from syncline.flows.startup import postpone_prefects_extras
postpone_prefects_extras()
import prefect.main
print("coolname.impl" in sys.modules)
from prefect.blocks.notifications import SlackWebhook
from prefect.utilities.names import generate_slug
from prefect.utilities.schema_tools import validate
print(SlackWebhook.get_block_type_slug(), "-" in generate_slug(2), len(validate({}, {"required": ["a"]})))
"""


def test_a_postponed_module_loads_on_first_use():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.stdout.split() == ["False", "slack-webhook", "True", "1"], done.stderr
