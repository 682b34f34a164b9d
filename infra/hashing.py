"""Stable ids and seeds."""

import hashlib
import json
import random


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def stable_id(*parts: object) -> str:
    """A short id that depends only on the JSON form of `parts`."""
    return digest(json.dumps(parts, sort_keys=True).encode())[:16]


def stable_seed(*parts: object) -> int:
    return int(stable_id(*parts)[:15], 16)


def seeded(*parts: object) -> random.Random:
    return random.Random(stable_seed(*parts))
