"""Which keys an SFTP server may identify itself with."""

import hashlib
import hmac
from base64 import b64decode, b64encode
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from ..connection import HOST_KEY


def fingerprint(key: bytes) -> str:
    return "SHA256:" + b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")


def stated_fingerprints(texts: Iterable[str]) -> set[str]:
    """Each text holds a fingerprint or a public key."""
    keys = (found[0] for text in texts if (found := HOST_KEY.search(text)))
    return {key if key.startswith("SHA256:") else fingerprint(b64decode(key + "==")) for key in keys}


def known_fingerprints(known_hosts: Path, host: str, port: int) -> set[str]:
    """By a file in OpenSSH's format. Certificate authorities are not followed."""
    name = (host if port == 22 else f"[{host}]:{port}").lower()
    lines = [line.split() for line in known_hosts.read_text(errors="replace").splitlines()]
    known = (words[2] for words in lines if len(words) > 2 and words[0][0] not in "#@" and _names(words[0], name))
    revoked = (words[3] for words in lines if len(words) > 3 and words[0] == "@revoked")
    return stated_fingerprints(known) - stated_fingerprints(revoked)


def _names(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        with suppress(ValueError):
            salt, digest = map(b64decode, patterns[3:].split("|"))
            return hmac.digest(salt, name.encode(), "sha1") == digest
    fitting = [one for one in patterns.lower().split(",") if fnmatchcase(name, one.lstrip("!").replace("[", "[[]"))]
    return bool(fitting) and not any(one.startswith("!") for one in fitting)
