"""Keeps each problem's baseline on its boards, since speed-ups and points are measured by it."""

from kernelcup import shipped
from kernelcup.board.store import Store
from kernelcup.server.competition import Competition
from kernelcup.server.queue import CANCELLED, Queue
from kernelcup.submission import Submission


def queue_missing(store: Store, competition: Competition, gpu: str) -> None:
    """A shipped baseline that no points depend on waits for `admin submit-shipped`."""
    for hosted in competition.problems:
        path = hosted.baseline_file
        is_offered = not hosted.gpus or gpu.lower() in map(str.lower, hosted.gpus)
        if not (path and is_offered):
            continue
        if path.is_relative_to(shipped.ENTRIES) and not hosted.points.by_speedup:
            continue
        user, submission = hosted.baseline_user, Submission.read(path)
        queue, is_there = Queue(store), False
        with store.database.write():
            for entry in store.entries(store.entry_ids(hosted.name, user)):
                job = queue.status(entry.id)
                if entry.disqualified or not job or job.gpu.lower() != gpu.lower():
                    continue
                if store.source(entry) == submission.source:
                    is_there |= job.error != CANCELLED
                else:  # If it was faster, it would go on counting.
                    store.disqualify(entry.id, "the baseline has changed")
            if not is_there:
                queue.add(store.add_submission(hosted.problem, user, submission), gpu)
