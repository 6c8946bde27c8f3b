"""A worker process, which runs seeds of one scenario one at a time under the pinned hash seed.

A simulation owns its process's trio and `random`, and service code can do anything to that process.
So seeds never share a process with other work, and a worker's death loses only its current seed.
"""

import contextlib
import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path

import msgspec

from nara.core.errors import BadInput
from nara_sim.limits import SIM_HASH_SEED
from nara_sim.scenario import Scenario, load_scenario
from nara_sim.sweeps.line_probes import LineProbes
from nara_sim.sweeps.results import Failure, SeedResult, SeedRunner

_SPAWNED = "import sys, nara_sim.sweeps.worker as w; w.serve_file(*sys.argv[1:])"


class Worker:
    """A handle to one worker. `begin` a seed, and read `result` when `connection` is readable."""

    def __init__(self, scenario: Scenario | Path, import_path: Sequence[Path] = ()) -> None:
        self._scenario = scenario
        self._import_path = [str(folder) for folder in import_path]
        self._seed = 0
        self._retried = False
        self._start()

    def run(self, seed: int) -> SeedResult:
        self.begin(seed)
        while (result := self.result()) is None:
            pass
        return result

    def begin(self, seed: int) -> None:
        self._seed, self._retried = seed, False
        self._send()

    def result(self) -> SeedResult | None:
        """Return the result, or None if the process died and a new one is retrying the seed.

        One death may be caused by the machine. A second counts as the seed's failure.
        """
        try:
            answer: SeedResult | BadInput = self.connection.recv()
        except (EOFError, OSError, pickle.UnpicklingError):
            how = _describe_exit(self.close())
            self._start()
            if self._retried:
                message = f"the process that ran this seed {how}, twice"
                return SeedResult(self._seed, failure=Failure(message, message, message))
            self._retried = True
            self._send()
            return None
        if isinstance(answer, BadInput):
            raise answer
        return answer

    def close(self) -> int:
        """End the process at once, and return its exit code."""
        self._process.kill()
        self.connection.close()
        if isinstance(self._process, subprocess.Popen):
            return self._process.wait()
        self._process.join()
        return self._process.exitcode or 0

    def _send(self) -> None:
        with contextlib.suppress(ConnectionError):  # If the process has died, `result` finds out.
            self.connection.send(self._seed)

    def _start(self) -> None:
        self._process: subprocess.Popen[bytes] | multiprocessing.process.BaseProcess
        self.connection, theirs = multiprocessing.Pipe()
        with theirs:
            if isinstance(self._scenario, Scenario) and _may_fork():
                self._process = multiprocessing.get_context("fork").Process(
                    target=_serve_forked,
                    args=(theirs, self.connection, self._scenario),
                    daemon=True,
                )
                self._process.start()
                return
            file = self._scenario.file if isinstance(self._scenario, Scenario) else self._scenario
            arguments = [str(theirs.fileno()), str(file), *self._import_path]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _SPAWNED, *arguments],
                env={**os.environ, "PYTHONHASHSEED": SIM_HASH_SEED},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,  # Ctrl-C is for the parent, which ends its workers.
            )


def serve_file(descriptor: str, file: str, *import_path: str) -> None:
    connection = Connection(int(descriptor))
    sys.path += import_path
    try:
        _serve(connection, load_scenario(file))
    except BadInput as error:
        with contextlib.suppress(ConnectionError, EOFError):  # The parent may have gone.
            connection.recv()
            connection.send(BadInput(str(error)))


def _serve_forked(connection: Connection, parents: Connection, scenario: Scenario) -> None:
    parents.close()  # Else this process would not notice its parent's death.
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with Path(os.devnull).open("w") as sys.stdout:
        _serve(connection, scenario)
    sys.stdout = sys.stderr


def _serve(connection: Connection, scenario: Scenario) -> None:
    answer: SeedResult | BadInput
    probes, run = LineProbes(scenario), SeedRunner(scenario)
    gc.freeze()  # No collection then visits the modules, or copies the pages that a fork shares.
    with contextlib.suppress(EOFError, ConnectionError):  # The sweep is over.
        while True:
            seed = connection.recv()
            try:
                result = run(seed)
                answer = msgspec.structs.replace(result, lines=probes.after_seed())
            except BadInput as error:
                answer = BadInput(str(error))
            connection.send(answer)


def _may_fork() -> bool:
    """Whether to fork. That saves the imports, but keeps this hash seed and loses any threads."""
    pinned = not sys.flags.hash_randomization
    # The kernel's list includes the threads of native libraries, such as wasmtime's compiler.
    return sys.platform == "linux" and pinned and len(list(Path("/proc/self/task").glob("*"))) == 1


def _describe_exit(code: int) -> str:
    if code < 0:
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with code {code}"
