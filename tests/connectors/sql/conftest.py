import pytest

from syncline.connectors.sql.table_target import TableTarget


@pytest.fixture
def whole_reads(monkeypatch):
    """Has a step's table's name for each time that the step has read its tables whole."""
    reads = []
    read = TableTarget.read

    def counted(target, shape):
        reads.append(target.name)
        return read(target, shape)

    monkeypatch.setattr(TableTarget, "read", counted)
    return reads
