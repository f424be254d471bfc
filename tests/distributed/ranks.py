"""Real ranks on gloo, which stay up between tests. Run as a program, this file is one of them."""

import os
import pickle
import subprocess
import sys
import traceback
from datetime import timedelta
from importlib import import_module
from pathlib import Path

import torch
import torch.distributed as dist

ROOT = Path(__file__).parents[2]
ENV = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}


class Ranks:
    """Processes that call a test module's functions, each time in a fresh process group."""

    def __init__(self, folder, count):
        self.folder, self.calls, pipe = folder, 0, subprocess.PIPE
        command, env = [sys.executable, "-m", __name__], os.environ | ENV
        self.processes = [
            subprocess.Popen(command, cwd=ROOT, env=env, stdin=pipe, stdout=pipe)
            for _ in range(count)
        ]

    def outcomes(self, count, function, *args, timeout=60):
        """Each rank's `(result, None)` or `(None, traceback)` of `function(*args)`."""
        self.calls += 1
        where = function.__module__, function.__name__
        for rank, process in enumerate(self.processes[:count]):
            group = f"file://{self.folder}/{self.calls}", rank, count, timeout
            pickle.dump((group, where, args), process.stdin)
            process.stdin.flush()
        return [_answer(process) for process in self.processes[:count]]

    def __call__(self, count, function, *args):
        """Each rank's `function(*args)`. It fails if one raises."""
        results, errors = zip(*self.outcomes(count, function, *args))
        assert not any(errors), "\n".join(filter(None, errors))
        return list(results)

    def close(self):
        for process in self.processes:
            process.kill()
            process.communicate()


def _answer(process):
    try:
        return pickle.load(process.stdout)
    except EOFError:
        return None, "died"


def _serve():
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # gloo prints from C++
    while sys.stdin.buffer.peek(1):
        (store, rank, count, seconds), (module, name), args = pickle.load(sys.stdin.buffer)
        function = getattr(import_module(module), name)
        if dist.is_initialized():
            dist.destroy_process_group()
        dist.init_process_group("gloo", store, timedelta(seconds=seconds), count, rank)
        torch.manual_seed(0)
        try:
            answer = function(*args), None
        except BaseException:  # pytest's own failures are no Exceptions
            answer = None, traceback.format_exc()
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
