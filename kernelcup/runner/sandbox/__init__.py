"""Starts a command with what isolation Linux offers, as root or rootless. See docs/trust.md."""
