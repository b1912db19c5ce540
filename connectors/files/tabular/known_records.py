"""Skips the known records of CSV and fixed width."""

from ....delta.arrays import Mask
from ...record_filter import Recognition, RecordFilter
from ..options import FileSourceOptions
from .prefilters import TextLines
from .total_labels import mention_label


def skip_known(
    record_filter: RecordFilter, recognition: Recognition, lines: TextLines, is_record: Mask, options: FileSourceOptions
) -> Recognition:
    """Skips the known ones of the `lines` that are records, and returns the recognition of all that are.

    A record that mentions totals loses its fingerprint. It never becomes known, so known ones need not be searched.
    """
    if options.totals != "keep":
        possible = lines.mentioning_totals
        recognition = recognition.without_fingerprints(possible[mention_label(lines.texts_at(possible))])
    recognition = recognition.where(is_record)
    record_filter.skip(recognition.positions)
    return recognition
