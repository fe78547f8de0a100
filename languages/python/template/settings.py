from dataclasses import dataclass


@dataclass
class Settings:
    """The `settings` of the plugin's `.yaml`."""

    label: str = "team"
