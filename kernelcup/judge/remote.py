"""A runner's process, from the judge's side: start it, talk to it, and say how it ended."""

import contextlib
import os
import pickle
import re
import signal
import socket
import time
from typing import Any

from kernelcup.judge import launcher
from kernelcup.judge.interpreter import python_command
from kernelcup.judge.isolation import Isolation, limit_message
from kernelcup.judge.log import Log
from kernelcup.judge.options import Options, Sandbox
from kernelcup.judge.staging import Stage
from kernelcup.judge.verdict import Failure, forged
from kernelcup.result import Status
from kernelcup.runner.channel import Channel, ChannelClosed, MessageTooLong
from kernelcup.runner.fork_server import PROGRAM, Launch

_MAX_REPLY_BYTES = 1 << 20
_START_TIMEOUT_S = 300.0
_LIVENESS_S = 0.25
_SUPERVISOR_LAG_S = 0.3
_SIGNAL_CAUSES: dict[int, str] = {
    signal.SIGSEGV: "a segmentation fault",
    signal.SIGABRT: "an abort",
    signal.SIGKILL: "a kill signal, which usually means that the machine ran out of memory",
}


class Remote:
    def __init__(self, stage: Stage, options: Options) -> None:
        self.stage = stage
        self._options = options
        self.allow(_START_TIMEOUT_S, "start-up")
        messages, their_messages = socket.socketpair()
        self._descriptors, their_descriptors = socket.socketpair()
        self._descriptors.setblocking(False)
        self.channel = Channel(messages, _MAX_REPLY_BYTES)
        printed, their_output = os.pipe()
        inherited = [their_output, their_messages.fileno(), their_descriptors.fileno()]
        sandboxed, variables = options.sandbox is not Sandbox.OFF, stage.submission.environment
        cache = stage.submission.cache
        self.isolation = Isolation(stage.folder, options, cache) if sandboxed else None
        if self.isolation:
            inherited.append(self.isolation.their_descriptor)
        home = self.isolation.home if self.isolation else {}
        launch = Launch(
            stage.folder,
            launcher.environment(sandboxed, {**home, **variables}),
            self.isolation.policy if self.isolation else None,
            (*options.wrapper, *python_command(PROGRAM)) if options.wrapper else (),
        )
        self._process = launcher.fork_server(sandboxed, variables).start(launch, inherited)
        their_messages.close()
        their_descriptors.close()
        os.close(their_output)
        self.log = Log(printed, options.limits.log_mb * 1e6, self._kill)
        if self.isolation:
            self.isolation.started()

    def allow(self, seconds: float, purpose: str) -> None:
        """Sets the time that may be spent waiting for the runner from now on."""
        self._allowed_s = self._left_s = seconds
        self._purpose = purpose

    def ask(self, *request: Any) -> bytes:
        return self.exchange(pickle.dumps(request))

    def tell(self, *request: Any) -> None:
        """For a request without a reply. What goes wrong shows in the next exchange."""
        with contextlib.suppress(ChannelClosed):
            self.channel.send(pickle.dumps(request))

    def exchange(self, message: bytes | None) -> bytes:
        """With None, waits for a further reply."""
        asked = time.monotonic()
        deadline = asked + self._left_s
        try:
            if message is not None:
                self.channel.send(message, deadline)
            reply = self._receive(deadline)
        except TimeoutError:
            raise self._timed_out() from None
        except ChannelClosed:
            raise self._ended() from None
        except MessageTooLong as error:
            raise forged(str(error)) from None
        self._left_s -= time.monotonic() - asked
        return reply

    def send_descriptor(self, descriptor: int) -> None:
        if self.isolation:
            self.isolation.exempt(descriptor)
        try:
            socket.send_fds(self._descriptors, [b"."], [descriptor])
        except OSError:
            raise self._ended() from None

    def raised(self, reply: dict[str, Any]) -> Failure:
        """The failure for an exception that the runner reports."""
        # A fork or an allocation can fail a moment before the supervisor sees the reason.
        if self.isolation:
            self._exits_within(_SUPERVISOR_LAG_S)
        if self.log.flooded or (self.isolation and self.isolation.exceeded_limit):
            return self._ended()
        message = self.stage.shorten(str(reply["error"])[:8000])
        if self.isolation and reply.get("limit") in ("file", "processes"):
            message = f"{limit_message(reply['limit'], self._options.limits)}\n{message}"
        return Failure(Status.ERROR, message)

    def stop(self) -> None:
        if self._process.returncode is not None:
            return
        self.channel.close()
        self._descriptors.close()
        if self._options.wrapper:  # A profiler writes its report as the runner exits.
            self._exits_within(60)
        self._kill()
        self._process.wait()
        self.log.wait_for_end()
        if self.isolation:
            self.isolation.close()

    def _receive(self, deadline: float) -> bytes:
        while True:
            try:
                return self.channel.receive(min(deadline, time.monotonic() + _LIVENESS_S))
            except TimeoutError:
                if time.monotonic() >= deadline:
                    raise
                # A child that it forked may hold the socket, or be the one that Linux killed.
                if self._exits_within(0) or (self.isolation and self.isolation.exceeded_limit):
                    raise ChannelClosed from None

    def _exits_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self._process.has_exited():
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.01)
        return True

    def _kill(self, how: signal.Signals = signal.SIGKILL) -> None:
        self._process.signal_group(how)

    def _timed_out(self) -> Failure:
        self._kill(signal.SIGUSR1)
        self._exits_within(0.3)
        self._kill()
        self.stop()
        cause = f"over the time limit of {self._allowed_s:g} s for {self._purpose} (--timeout)"
        return Failure(Status.TIMEOUT, cause + self._last_stack())

    def _ended(self) -> Failure:
        over_a_limit = self.log.flooded or (self.isolation and self.isolation.exceeded_limit)
        exited = over_a_limit or self._exits_within(5)
        self.stop()
        code = self._process.returncode or 0
        if self.isolation and self.isolation.exit_code is not None:
            code = self.isolation.exit_code
        if self.log.flooded:
            cause = f"printed more than the limit of {self._options.limits.log_mb:g} MB (--max-log)"
        elif self.isolation and self.isolation.exceeded_limit:
            cause = limit_message(self.isolation.exceeded_limit, self._options.limits)
        elif not exited:
            cause = "the submission closed the runner's line to the judge"
        elif code < 0:
            how = _SIGNAL_CAUSES.get(-code, f"signal {-code} ({signal.strsignal(-code)})")
            cause = f"the runner died of {how}"
        else:
            cause = f"the submission made the runner exit, with code {code}"
        return Failure(Status.ERROR, cause + self._last_stack())

    def _last_stack(self) -> str:
        """The submission's frames in the last stack that faulthandler printed."""
        stacks = re.findall(
            r"^(?:Current thread|Stack) .*:\n((?:  File .*\n)+)", str(self.log.current), re.M
        )
        lines = stacks[-1].splitlines() if stacks else []
        own = [line for line in lines if not re.search(r'kernelcup/runner/|"<', line)]
        return self.stage.shorten("".join(f"\n{line}" for line in reversed(own[:8])))
