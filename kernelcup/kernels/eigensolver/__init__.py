"""The batched symmetric eigensolver. docs/eigh.md explains its routes."""
