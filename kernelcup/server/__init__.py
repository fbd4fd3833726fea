"""Hosting a competition: its rules, its queue and workers, the HTTP API and the pages.

Only the modules under `web` need the `server` extra, and only `fleet`, `dispatcher` and
`fleet_worker` the `fleet` extra.
"""
