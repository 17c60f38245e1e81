"""The pool of memory blocks."""

import pytest

from plugrad_devices.pool import Pool


def test_a_loop_soon_allocates_nothing():
    made = []
    pool = Pool(lambda size: made.append(size) or object())
    for _ in range(3):
        made.clear()
        for block in [pool.take(64) for _ in range(10)]:
            pool.give_back(64, block)
    assert not made


@pytest.mark.parametrize(("unit", "allocates"), [(1 << 17, False), (1 << 27, True)])
def test_blocks_of_many_sizes_are_all_kept_only_while_they_are_small(unit, allocates):
    made, sizes = [], [count * unit for count in range(1, 9)]
    pool = Pool(lambda size: made.append(size) or object())
    for size in sizes * 2:
        pool.give_back(size, pool.take(size))
        assert pool.held <= max(1.25 * sizes[-1], sizes[-1] + (32 << 20))
    assert (len(made) > len(sizes)) == allocates


def test_one_pass_keeps_almost_nothing():
    pool = Pool(bytearray)
    blocks = [pool.take(64) for _ in range(10)]
    assert pool.held == 640
    assert len(set(map(id, blocks))) == 10
    for block in blocks:
        pool.give_back(64, block)
    assert pool.held == 128


def test_idle_blocks_make_room_when_memory_runs_out():
    def allocate(size):
        if pool.held + size > 1050:
            raise MemoryError
        return bytearray(size)

    pool = Pool(allocate)
    pool.give_back(64, pool.take(64))
    assert len(pool.take(1024)) == pool.held == 1024
