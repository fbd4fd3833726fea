"""Hosting a competition: its rules, its queue and workers, the HTTP API and the pages.

An upload's path: `web.uploads` checks it, stores it and adds a job to the `queue`. `job_service`
turns that job into a self-contained `task`, which a thread of `workers` or a `fleet_worker` hands
to the judge. `job_service` checks the report and stores its result, and `board.ranking` reads it.

An *entry* is a stored submission. An *entrant* is the user or team that owns it.

Only the modules under `web` need the `server` extra, and only `fleet`, `dispatcher` and
`fleet_worker` the `fleet` extra.
"""
