"""`kernelcup suite`: judges a folder of entries against a folder of problems."""
