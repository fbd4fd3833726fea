"""Commands and terminal tables: the only code that prints."""
