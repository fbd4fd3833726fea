"""The store of submissions and results, and what is read from it. Imports no torch."""
