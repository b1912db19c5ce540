"""Read XML records with Syncline's reader: xml_reader.py FILE RECORD FIELD,FIELD... count|values"""
# pyright: reportMissingImports=false

import json
import sys
from pathlib import Path

from syncline.flows.startup import import_arrow_alone


def main(file: str, record: str, fields: str, shown: str) -> None:
    import_arrow_alone()  # as the command line does
    import pyarrow as pa

    from syncline.connectors.files.options import FileSourceOptions
    from syncline.connectors.files.xml.reader import XmlReader

    names = fields.split(",")
    with Path(file).open("rb") as stream:
        reader = XmlReader(stream, file, FileSourceOptions(files=[file], records=record), names)
        rows = pa.concat_tables(chunk.rows.select(names) for chunk in reader.chunks(names, {}))
    print(len(rows) if shown == "count" else json.dumps(rows.to_pydict()))


if __name__ == "__main__":
    main(*sys.argv[1:])
