"""Running the command line in real processes.

They are forked from a server that has imported `tests.study.preload` and has not started JAX, which
saves each of them several seconds.
"""

import multiprocessing
import os
import time

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.study.preload"])


def _main(arguments, log, cache, devices):
    import jax

    from hrljax.cli import main

    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    settings = {"jax_compilation_cache_dir": cache, "jax_persistent_cache_min_compile_time_secs": 0}
    settings["jax_platforms"] = "cpu"  # these tests count its devices and compare bits
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)  # for workers that it starts
    jax.config.update("jax_num_cpu_devices", devices)
    main(arguments)


class Command:
    """`hrljax ARGUMENTS...`, started at once."""

    def __init__(self, folder, *arguments, devices=1):
        self.log = folder / f"log-{time.monotonic_ns()}.txt"
        cache = str(folder.parent / "compiled")
        self.process = _context.Process(
            target=_main, args=(list(map(str, arguments)), self.log, cache, devices)
        )
        self.process.start()

    def wait_until(self, condition, seconds=300):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self.process.is_alive(), self.log.read_text()
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def finish(self, status=0):
        """What it printed."""
        self.process.join(300)
        self.process.kill()
        assert self.process.exitcode == status, self.log.read_text()
        return self.log.read_text()
