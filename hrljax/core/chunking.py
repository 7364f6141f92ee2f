"""Choosing how many items to run at once."""

import os
from typing import NamedTuple

import jax

from hrljax.core.memory import MemoryLimitError, default_device, format_bytes, free_memory
from hrljax.core.programs import Call, Footprint, Program, compile_block

# The most that a chunk's busiest array should take on a CPU. Beyond it a core leaves its cache.
_CACHE_BYTES = 2**18
# The same for the largest array that it makes, which is written once and read once.
_SPILL_BYTES = 2**21
# What one call reads and writes on a CPU: enough to hide Python, and little enough to be reused.
_BLOCK_BYTES = 2**23
_BLOCKS_PER_CORE = 4
# Loops that vectorise across items need this many, even at the cost of the cache.
_LANES = 64


class Plan(NamedTuple):
    """How a batch is run: `threads` calls at a time, each on a block of items."""

    program: Program
    threads: int
    batch_size: int  # what it was made for

    @property
    def memory(self) -> int:
        """The bytes of working memory on each device."""
        return self.threads * self.program.size


def local_devices() -> list[jax.Device]:
    """All local devices of the default kind, unless the caller chose a single one."""
    if isinstance(jax.default_device.value, jax.Device):
        return [default_device()]
    return jax.local_devices(backend=default_device().platform)


def usable_cores() -> int:
    """The cores that this process may run on, which a batch system can restrict."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def plan_chunks(
    call: Call,
    mapped: list,
    shared: list,
    count: int,
    item: Footprint,
    budget: int | None,
    chunk: int | None,
) -> Plan:
    """A compiled program whose own memory figures fit the budget."""
    devices = local_devices()[:count]
    on_cpu = devices[0].platform == "cpu"
    threads = min(usable_cores(), count) if on_cpu and len(devices) == 1 else 1
    limit = budget or free_memory(devices[0])
    budget = budget or limit // 2
    share = -(-count // (threads * len(devices)))
    guess = item.inputs + item.outputs + 4 * item.largest
    if chunk is None:
        made = item.largest if item.largest > item.inputs else 1
        fitting = min(_CACHE_BYTES // item.busiest, _SPILL_BYTES // made)
        cached = max(_power_of_two(fitting), item.across_items * _LANES)
        chunk = cached if on_cpu else share
        chunk = min(chunk, _power_of_two(budget // (threads * guess)))
    chunk = _even_split(share, chunk)
    chunks = 1
    if on_cpu:
        block = min(_BLOCK_BYTES // (item.inputs + item.outputs + 1), share // _BLOCKS_PER_CORE)
        chunks = _power_of_two(block // chunk)
    while True:
        program = compile_block(call, mapped, shared, devices, chunk, chunks)
        if threads * program.size <= budget or chunk == chunks == 1:
            break
        if chunks == 1:
            chunk = _even_split(share, _power_of_two(chunk * budget // (threads * program.size)))
        chunks = 1
    if program.size > limit:
        raise MemoryLimitError(
            f"One item needs {format_bytes(program.size)} of memory, but {format_bytes(limit)} is "
            "available: allow more memory, or make the problem smaller"
        )
    return Plan(program, max(1, min(threads, budget // max(program.size, 1))), count)


def _power_of_two(most: int) -> int:
    """Round down, so that a little more or less free memory does not compile a new program."""
    return 1 << max(most, 1).bit_length() - 1


def _even_split(total: int, most: int) -> int:
    """The size of the fewest equal parts of at most `most` that cover `total`."""
    return -(-total // -(-total // max(most, 1)))
