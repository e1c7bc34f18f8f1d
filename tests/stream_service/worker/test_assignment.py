"""Partitions are spread evenly, and few move."""

from collections import Counter
from random import Random

import pytest

from stream_service.catalog.assignments import Assignment
from stream_service.worker.assignment import balanced_owners


@pytest.mark.parametrize("seed", range(20))
def test_shards_are_even_and_only_what_must_move_does(seed):
    random = Random(seed)
    partitions, assignment = random.choice([1, 2, 7, 48]), Assignment(application_id=f"app{seed}")
    for _ in range(10):
        workers, most = random.sample("abcde", random.randint(1, 5)), random.choice([None, None, 1, 2])
        owners = balanced_owners(assignment, workers, partitions, most)
        sizes, before = Counter(owners), Counter(assignment.owners)
        assert (len(owners), len(sizes)) == (partitions, min(len(workers), partitions, most or 5))
        assert sizes.keys() <= set(workers) and max(sizes.values()) - min(sizes.values()) <= 1
        stayed = sum(old == new for old, new in zip(assignment.owners, owners, strict=False))
        assert stayed == (sizes & before).total()
        assignment = assignment.followed_by(owners)
        # Otherwise workers would start new generations without end.
        assert balanced_owners(assignment, workers[::-1], partitions, most) == owners
