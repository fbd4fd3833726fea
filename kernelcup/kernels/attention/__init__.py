"""Scaled dot-product attention. docs/sdpa.md says which kernel serves which shape."""
