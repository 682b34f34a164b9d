"""Ids and random seeds that are the same on every run and machine."""

import hashlib
import json
import random


def digest(data: bytes) -> str:
    """Return the SHA-256 of the bytes, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()


def stable_id(*parts: object) -> str:
    """Return a short id that depends only on the JSON form of `parts`."""
    return digest(json.dumps(parts, sort_keys=True).encode())[:16]


def stable_seed(*parts: object) -> int:
    """Return a 60-bit seed that depends only on the JSON form of `parts`."""
    return int(stable_id(*parts)[:15], 16)


def seeded(*parts: object) -> random.Random:
    """Return a random number generator whose draws depend only on the JSON form of `parts`."""
    return random.Random(stable_seed(*parts))
