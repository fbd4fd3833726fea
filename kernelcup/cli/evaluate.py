def command() -> None:
    """Placeholder."""
