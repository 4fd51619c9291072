"""What a job costs on a cluster, and how many workers suit it. docs/scaling.md has the model."""

import math
import re
from typing import NamedTuple

import msgspec

_TEXT_BYTES = 4.4  # for each token
_CPU_SECONDS = 53e-9  # for each token
_BYTES_A_SECOND = 50e6  # that one vCPU moves to or from a bucket
_MOST_VCPUS = 2048
_MOST_STARTING_VCPUS = 256  # more would pass the 5,000 reads a second that a new bucket serves


class Cost(NamedTuple):
    vcpu_hours: float
    temporary_bytes: int
    tasks: int  # the most that can run at once


class Plan(msgspec.Struct, kw_only=True):
    """A job's size on Dataflow. Under Dataflow Prime it has no machine type."""

    machine_type: str | None
    num_workers: int
    max_num_workers: int
    vcpu_hours: float
    temporary_bytes: int


def reading_cost(input_bytes: int, tasks: int) -> Cost:
    """Of a job that reads its input once, and keeps no tokens."""
    seconds = input_bytes / _TEXT_BYTES * _CPU_SECONDS + input_bytes / _BYTES_A_SECOND
    return Cost(seconds / 3600, 0, tasks)


def writing_cost(input_bytes: int, tasks: int, *, merge_rounds: int, id_bytes: int) -> Cost:
    """Parts are written and read once, and again in each merge round. Then come the shards."""
    token_bytes = input_bytes / _TEXT_BYTES * id_bytes
    moved = token_bytes * (2 * (1 + merge_rounds) + 1)
    hours = reading_cost(input_bytes, tasks).vcpu_hours + moved / _BYTES_A_SECOND / 3600
    copies = 1 + min(merge_rounds, 2)  # a round's parts are deleted once the next is done
    return Cost(hours, math.ceil(token_bytes * copies), tasks)


def _vcpus_of(machine_type: str | None) -> int:
    """Prime's workers, and types such as e2-medium, are taken to have two."""
    number = re.search(r"-(\d+)(-|$)", machine_type or "")
    return int(number[1]) if number else 2


def plan(cost: Cost, machine_type: str | None, start: int | None, most: int | None) -> Plan:
    """Fills in the worker counts that the user left open.

    Each worker is billed for the minutes that it takes to start, so vCPUs and wall time both grow
    as the square root of the work.
    """
    vcpus = min(40 * math.sqrt(cost.vcpu_hours), cost.tasks, _MOST_VCPUS)
    each = _vcpus_of(machine_type)
    suited = max(1, math.ceil(vcpus / each))
    most = most or max(suited, start or 1)
    return Plan(
        machine_type=machine_type,
        num_workers=start or min(suited, most, math.ceil(_MOST_STARTING_VCPUS / each)),
        max_num_workers=most,
        vcpu_hours=cost.vcpu_hours,
        temporary_bytes=cost.temporary_bytes,
    )
