"""PyMySQL's private `cursor._result`. If these fail under a new version, mend connectors/sql/mariadb/results.py."""

from contextlib import closing

import pymysql
import pytest

from syncline.connectors.sql.mariadb.results import abandon, fields_of, result_type
from syncline.definitions.column_types import ColumnType


@pytest.fixture
def cursor(mariadb):
    with closing(mariadb.engine.raw_connection()) as connection:
        yield connection.driver_connection.cursor(pymysql.cursors.SSCursor)
        connection.invalidate()


def test_the_private_result_describes_each_column(cursor):
    cursor.execute("SELECT 18446744073709551615 n, CAST(1 AS DECIMAL(7, 2)) price, x'ff' picture")
    assert [(field.name, result_type(field)) for field in fields_of(cursor)] == [
        ("n", ColumnType("integer", unsigned=True)),
        ("price", ColumnType("decimal", precision=7, scale=2)),
        ("picture", ColumnType("bytes")),
    ]
    cursor.close()


def test_the_private_result_lets_a_stream_be_left_unread(cursor):
    cursor.execute("SELECT 1 UNION ALL SELECT 2")
    assert cursor._result.unbuffered_active
    abandon(cursor)
    assert cursor.fetchone() is None
