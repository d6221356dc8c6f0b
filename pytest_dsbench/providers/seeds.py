"""Gives each epoch a seed of its own, so that epochs are separate samples and a run can still be repeated."""

from hashlib import sha256

from pytest_dsbench.providers.dialects import Json

_NAMES = ("seed", "random_seed", "sampling_seed")
_RANDOM = -1
"""Asks llama.cpp and Ollama for a new seed each time."""


def reseeded(fields: Json, epoch: int) -> Json:
    """A request's fields with this epoch's seeds, also in nested settings. The first epoch keeps the given ones."""
    if epoch == 1:
        return fields
    changed = dict(fields)
    for name, value in fields.items():
        if isinstance(value, dict):
            changed[name] = reseeded(value, epoch)
        elif name in _NAMES and type(value) is int and value != _RANDOM:
            # Adding the epoch would make the runs with seeds 7 and 8 share samples. Gemini takes 31 bits.
            changed[name] = int.from_bytes(sha256(f"{value}@{epoch}".encode()).digest()[:4]) >> 1
    return changed
