"""Other objects. List their kinds in `reads`, and grant them in the plugin's `.yaml`."""

import json
from typing import Any

from wit_world.imports import cluster as host
from wit_world.imports.types import Kind


def get(kind: Kind, namespace: str | None, name: str) -> dict[str, Any] | None:
    """The namespace is None for kinds that have none."""
    text = host.get_object(kind, namespace, name)
    return None if text is None else dict(json.loads(text))


def list_all(kind: Kind, namespace: str | None = None) -> list[dict[str, Any]]:
    return [json.loads(text) for text in host.list_objects(kind, namespace)]


def reserve(key: str, expiry_seconds: int) -> None:
    """Asks that no other object be admitted under this key for so long. Only a validator may call it."""
    host.reserve(key, expiry_seconds * 1000)
