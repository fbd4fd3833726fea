"""Every call's seed, from the run's. Knowing any number of them tells nothing about the next."""

import hashlib
import json

from kernelcup.spec import Spec


def call_seed(run_seed: int, kind: str, spec: Spec, call: int, bits: int) -> int:
    key = hashlib.sha256(str(run_seed).encode()).digest()
    message = json.dumps([kind, spec, call], sort_keys=True).encode()
    digest = hashlib.blake2b(message, key=key, digest_size=8).digest()
    return int.from_bytes(digest, "little") % (1 << bits)
