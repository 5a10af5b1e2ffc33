"""Work shared among the devices that JAX sees.

Each device runs the same program on a part of its own, and they never talk. So no result depends on their number.
"""

from collections.abc import Callable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from slopewise.models.numerics import Array, compiled, filled, power_of_two
from slopewise.models.threads import in_parallel, is_alone


def devices() -> list[Any]:
    """All of this process's, unless the user has set `jax_default_device`."""
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen) if chosen is None or isinstance(chosen, str) else [chosen]


def is_one_cpu() -> bool:
    return len(found := devices()) == 1 and found[0].platform == "cpu"


def across_devices[Item, T](
    function: Callable[..., Any],
    shared: tuple[Any, ...],
    items: Sequence[Item],
    part_of: Callable[[Item], Any] = lambda item: item,
    finish: Callable[[Item, Any], T] = lambda item, found: found,
) -> list[T]:
    """`finish(item, function(*shared, part_of(item)))` for each item. The function is `compiled`, and the parts
    have one shape. With one device, threads share the items."""
    count = 1 if len(items) == 1 or is_alone() else min(len(devices()), power_of_two(len(items)))
    if count == 1:
        return in_parallel(lambda item: finish(item, function(*shared, part_of(item))), items)
    sharded = _sharded(function, tuple(devices()[:count]))

    def group(start: int) -> list[T]:
        own = items[start : start + count]
        found = sharded(shared, jax.tree.map(lambda *leaves: filled(np.stack(leaves), count), *map(part_of, own)))
        return [finish(item, jax.tree.map(itemgetter(k), found)) for k, item in enumerate(own)]

    return [each for found in in_parallel(group, range(0, len(items), count)) for each in found]


def map_rows[T](function: Callable[..., T], shared: tuple[Any, ...], rows: Any, size: int) -> T:
    """`function(*shared, some rows)`, `size` rows at a time. `rows` is an array, or a pytree of them.

    The last chunk is filled up with its own rows, so one compiled shape serves any number of rows.
    """
    count = len(jax.tree.leaves(rows)[0])

    def chunk(start: int) -> Array:
        return jax.tree.map(lambda leaf: filled(leaf[start : start + size], size), rows)

    found: list[T] = across_devices(function, shared, range(0, max(count, 1), size), chunk)
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *found)


@cache
def _sharded(function: Any, chosen: tuple[Any, ...]) -> Callable[..., Any]:
    def on_each(shared: tuple[Any, ...], part: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf[None], function.__wrapped__(*shared, jax.tree.map(itemgetter(0), part)))

    mesh, whole, split = Mesh(np.array(chosen), ("parts",)), PartitionSpec(), PartitionSpec("parts")
    mapped = jax.shard_map(on_each, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False)
    return compiled(mapped, function.options)
