"""Reads the records of an XML file as text, a batch at a time."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from ....definitions.column_types import ColumnType
from ....definitions.errors import SynclineError, suggestion
from ....delta.arrays import Positions
from ...protocols import Chunk
from .. import paths
from ..options import FileSourceOptions
from ..readers import Record
from .batches import Batch, Surroundings, batches
from .columns import Selector
from .encoding import CodePageCheck, check_declaration, stated_encoding
from .leaves import first_leaves
from .names import Names
from .outline import leaf_paths, likely_typo, obvious_records, stated_records
from .parsing import etree
from .paths import XmlPath, checked_path, namespaces
from .surroundings import survey
from .tags import RecordPath

_SEARCHED_BATCHES = 32  # for the wanted paths, where `records` is not set
_LONGEST_DECLARATION = 2000  # characters, of a namespace


class XmlReader:
    empty_is_null = True

    def __init__(self, stream: BinaryIO, name: str, options: FileSourceOptions, wanted: Sequence[str]) -> None:
        self._stream = stream
        self._name = name
        self._options = options
        head = stream.read(256)
        self._encoding = options.encoding or stated_encoding(head, name)
        if not options.encoding:
            check_declaration(head, self._encoding, name)
        self.cut = False
        self.seen_paths: dict[str, int] = {}
        self._names = Names()
        self._records = stated_records(options.records, name) if options.records else RecordPath(())
        if not options.records:
            roots = (batch.parse()[0] for batch in islice(self._batches(), _SEARCHED_BATCHES))
            self._records = obvious_records(roots, wanted, name, self._names)
        self.holders: set[str] = set()
        self._sample = self._first_records()
        self.columns: dict[str, ColumnType | None] = dict.fromkeys(leaf_paths(self._sample, self._names))

    def columns_inside(self, path: str) -> dict[str, ColumnType | None]:
        find = etree.XPath(self._names.widened(path), namespaces=namespaces(children_path(path).prefixes))
        try:
            matches = [match for record in self._sample for match in find(record)][: paths.SAMPLE_RECORDS]
        except etree.XPathError:
            raise SynclineError(f"The path '{path}' gives a function the wrong arguments. Correct it.") from None
        elements = (match for match in matches if isinstance(getattr(match, "tag", 0), str))
        return dict.fromkeys(leaf_paths(elements, self._names))

    def chunks(self, columns: Sequence[str], nested: Mapping[str, Sequence[str]]) -> Iterator[Chunk]:
        own = [checked_path(path) for path in columns if path not in nested]
        children = {children_path(path): [checked_path(one, path) for one in nested[path]] for path in nested}
        read = [*own, *children, *(path for inner in children.values() for path in inner)]
        self._find_prefixes({prefix for path in read for prefix in path.prefixes})
        found = survey(self._batches, read, self._names)
        nulls = self._options.nulls
        asked = [*columns, *(f"{path}/{inner}" for path in nested for inner in nested[path])]
        selectors: dict[tuple[str, ...], Selector] = {}

        def selector(records: str, path: XmlPath | None) -> Selector:
            selected = children[path] if path else own
            texts = [records, path.text if path else "", *(one.text for one in selected)]
            # A later batch may bring another spelling of a name.
            key = tuple(map(self._names.widened, texts))
            if key not in selectors:
                selectors[key] = Selector(records, selected, path, self._names)
            return selectors[key]

        code_page = CodePageCheck(None if self._options.encoding else self._encoding, self._name)
        for batch in self._batches(found.whole_from):
            code_page.look_at(batch.tags.data[batch.start : batch.end])
            root, elements = self._parse(batch, found.surroundings)
            self.cut = batch.cut is not None
            broken = [batch.cut] if batch.cut else []
            if not len(batch.records):
                if broken:
                    yield Chunk(
                        pa.table({path: pa.array([], pa.string()) for path in columns}),
                        self._name,
                        elements[:0],
                        broken,
                    )
                continue
            records, lines = self._xpath(batch), batch.lines(batch.records)
            self._note_paths(batch, asked)
            values = selector(records, None).columns(root, nulls, found.cut)
            if children:
                starts = np.where(elements < 0, 0, batch.lines(elements)).tolist()
                by_element = dict(zip(root.iter(etree.Element), starts, strict=True))
                for path in children:
                    values |= selector(records, path).lists(root, by_element, lines, nulls, found.cut)
            yield Chunk(pa.table(values), self._name, lines, broken)
        code_page.finish()

    def _find_prefixes(self, prefixes: set[str]) -> None:
        """Looks ahead for those that are not declared yet, since earlier records may have their names otherwise."""
        text = paths.Text(self._stream, self._name, self._encoding)
        part = ""
        while not prefixes <= self._names.declared:
            more = text.read()
            if not more:
                prefix = min(prefixes - self._names.declared)
                raise SynclineError(
                    f"{self._name} does not declare the prefix '{prefix}', which a path uses. "
                    f"{suggestion(prefix, sorted(self._names.declared), 'prefixes')} The default namespace needs none."
                )
            part = part[-_LONGEST_DECLARATION:] + more
            self._names.learn_prefixes(part.encode())

    def _note_paths(self, batch: Batch, asked: Sequence[str]) -> None:
        """Adds to `seen_paths`, each in the spelling that the step has `asked` for, or else that of `columns`."""
        if len(self.seen_paths) >= paths.MAX_SEEN_PATHS:
            return
        leaves = first_leaves(batch.tags, batch.records, int(batch.record_ends[-1]))
        new = [path for path in leaves if path not in self.seen_paths]
        if not new:
            return
        spellings = {self._names.key(path): path for path in [*self.columns, *asked]}
        lines = batch.lines(np.array([leaves[path] for path in new], np.int64))
        for path, line in zip(new, lines.tolist(), strict=True):
            self.seen_paths.setdefault(spellings.get(self._names.key(path), path), line)

    def extract(self, records: Sequence[Record]) -> bytes:
        """Drops the other records, and the elements that hold only those. A record that is cut is not whole."""
        ordinals = [record.ordinal for record in records if record.ordinal is not None]
        done = 0
        parts: list[bytes] = []
        for batch in self._batches():
            tags = batch.tags
            kept = batch.records[np.isin(np.arange(done, done + len(batch.records)), ordinals)]
            done += len(batch.records)
            needed = np.concatenate([[0], kept, tags.ancestors(kept), np.arange(len(batch.above)), batch.still_open])
            dropped = np.setdiff1d(np.union1d(batch.records, tags.ancestors(batch.records)), needed)
            parts += [] if parts else [batch.prolog]
            at = batch.start
            for start, end in zip(tags.starts[dropped], tags.ends[tags.end_tags(dropped)], strict=True):
                if start >= at:
                    parts.append(tags.data[at:start].rstrip())
                    at = end
            parts += [tags.data[at : batch.end], *(batch.end_tags() if batch.cut else ())]
        return b"".join(parts).decode().encode(self._encoding)

    def _batches(self, whole_from: int = paths.MAX_DEPTH) -> Iterator[Batch]:
        text = paths.Text(self._stream, self._name, self._encoding)
        return batches(text, self._name, self._records, self._names, whole_from)

    def _parse(self, batch: Batch, surroundings: Surroundings) -> tuple[Any, Positions]:
        try:
            return batch.parse(surroundings)
        except SynclineError:
            # A fault in the surroundings has its true line only in its own batch.
            for other in self._batches() if surroundings else ():
                other.parse()
            raise

    def _xpath(self, batch: Batch) -> str:
        return self._records.xpath(np.unique(batch.tags.depths[batch.records]).tolist())

    def _first_records(self) -> list[Any]:
        mistake: SynclineError | None = None
        for batch in self._batches():
            root, elements = batch.parse()
            if len(batch.records):
                are_records = np.isin(elements, batch.records).tolist()
                found = (one for one, is_record in zip(root.iter(etree.Element), are_records, strict=True) if is_record)
                sample = list(islice(found, paths.SAMPLE_RECORDS))
                self.holders = {_path_of(record).rpartition("/")[0] for record in sample[:1]}
                return sample
            self.holders |= {_path_of(element) for element in root.iter(etree.Element)}
            if batch.cut:
                raise paths.cut_too_early(self._name, batch.cut.line)
            if self._options.records and not mistake:
                mistake = likely_typo(root, self._records, self._options.records, self._name)
        if mistake:
            raise mistake
        return []


def _path_of(element: Any) -> str:
    return "/".join(one.tag for one in [element, *element.iterancestors()][::-1])


def children_path(text: str) -> XmlPath:
    path = checked_path(text)
    if not path.selects_nodes:
        raise SynclineError(f"'{text}' computes a value, and `children` need a path to elements, such as Lines/Line.")
    return path
