"""Read XML records as one would by hand: xml_loop.py FILE RECORD FIELD,FIELD... count|values"""

import json
import sys

from lxml import etree  # pyright: ignore[reportAttributeAccessIssue]


def main(file: str, record: str, fields: str, shown: str) -> None:
    names, rows = fields.split(","), []
    for _, element in etree.iterparse(file, tag=record):
        rows.append([element.findtext(name) for name in names])
        element.clear()
    print(len(rows) if shown == "count" else json.dumps(dict(zip(names, zip(*rows, strict=True), strict=True))))


if __name__ == "__main__":
    main(*sys.argv[1:])
