"""The HTTP side of a server: popcorn-cli's routes, our own API and the pages."""
