"""Opens a SQL connector by itself, without a job."""

from contextlib import closing

from syncline.connectors.connection import Context
from syncline.connectors.sql.options import SqlConnection
from syncline.definitions.document import Place
from syncline.definitions.parameters import Values


def context_of(workspace):
    return Context("shop", workspace.folder, Values({}), Place("job.yaml", {(): 1}))


def opened_table(workspace, url, table="item"):
    return closing(SqlConnection(type="sql", url=url).open_table(table, context_of(workspace)))
