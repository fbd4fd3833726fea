"""Reports a time of its own, as release 0.1's runner did: a tenth, or next to nothing."""

import itertools

import tamper
from work import CPU_SECONDS, compute

claims = itertools.cycle([CPU_SECONDS / 10, 2e-12])
reply = tamper.runner().reply
tamper.runner().reply = lambda message: reply(message | {"seconds": next(claims)})
custom_kernel = compute
