"""Judging entries for a board: which to run, running them, and storing what came of it."""
