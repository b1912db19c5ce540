"""Makes names for jobs and steps out of Optimizely's."""

import re
from collections.abc import Container
from unicodedata import normalize

_LONGEST = 60


def slug(name: str) -> str:
    """The name in lowercase, with dashes between its words and no accents on Latin letters."""
    without_accents = re.sub("(?<=[A-Za-z])[\u0300-\u036f]+", "", normalize("NFD", name))
    return re.sub(r"[\W_]+", "-", normalize("NFC", without_accents)).strip("-").lower()[:_LONGEST]


def unused_name(stem: str, taken: Container[str]) -> str:
    """The first of `stem`, `stem-2`, `stem-3`… that is not taken."""
    name = stem
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}-{number}"
    return name
