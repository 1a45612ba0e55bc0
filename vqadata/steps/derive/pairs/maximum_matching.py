"""Maximum matching of rows, where two rows are compatible unless they have a tag in common.

The graph is nearly complete, so the edge list that graph libraries need would be quadratic in the row
count. Here a set of rows is an integer bitset, and only the tags are stored.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

import numpy as np

from vqadata.images.neighbours import Vectors

UNPAIRED = -1


def find_maximum_matching(tags: Sequence[Sequence[int]], vectors: Vectors | None = None) -> list[int]:
    """Return each row's partner in a maximum matching, or `UNPAIRED`.

    With unit `vectors`, the most similar rows are matched first, and are separated only to add pairs.
    """
    matching = _BlossomMatcher(tags, vectors)
    matching.pair_greedily()
    while matching.augment():
        pass
    return matching.mate


def _get_lowest_bit(rows: int) -> int:
    return (rows & -rows).bit_length() - 1


def _iter_bits(rows: int) -> Iterator[int]:
    while rows:
        yield _get_lowest_bit(rows)
        rows &= rows - 1


class _BlossomMatcher:
    def __init__(self, tags: Sequence[Sequence[int]], vectors: Vectors | None) -> None:
        self._tags, self._vectors = tags, vectors
        self._tag_to_rows: dict[int, int] = defaultdict(int)
        for row, row_tags in enumerate(tags):
            for tag in row_tags:
                self._tag_to_rows[tag] |= 1 << row
        self.mate = [UNPAIRED] * len(tags)
        self._free = self._all_rows = (1 << len(tags)) - 1
        # The unpaired and the paired rows that the current round of searches has not reached.
        self._roots = self._unvisited = 0

    def pair_greedily(self) -> None:
        """Match by nearest-neighbour chains: follow best partners until two rows choose each other."""
        pending = self._free
        chain: list[tuple[int, float]] = []
        while pending:
            chain = chain or [(_get_lowest_bit(pending), -np.inf)]
            row, best_similarity = chain.pop()
            if not (candidates := self._filter_compatible(row, pending)):
                pending ^= 1 << row
                continue
            other, similarity = self._select_best(row, candidates)
            if self._vectors is not None:
                if similarity > best_similarity:
                    chain += [(row, best_similarity), (other, similarity)]
                    continue
                other, _ = chain.pop()
            self.mate[row], self.mate[other] = other, row
            pending ^= (both := 1 << row | 1 << other)
            self._free ^= both

    def augment(self) -> bool:
        """Search for augmenting paths from every unpaired row. Return false if the matching is maximum."""
        before = self._roots = self._free
        self._unvisited = self._all_rows ^ self._free
        while self._roots & (self._roots - 1) and self._unvisited:
            root = _get_lowest_bit(self._roots)
            self._roots ^= 1 << root
            self._search(root)
        return self._free != before

    def _search(self, root: int) -> None:
        """Edmonds' search for an alternating path from `root` to another unpaired row."""
        mate = self.mate
        parent: dict[int, int] = {}
        base, members = {root: root}, {root: 1 << root}
        outer, queue = 1 << root, deque([root])

        def try_augment_from(row: int) -> bool:
            nonlocal outer
            outer |= 1 << row
            queue.append(row)
            if not (ends := self._filter_compatible(row, self._roots)):
                return False
            end = self._select_best(row, ends)[0]
            self._roots ^= 1 << end
            self._free ^= 1 << end | 1 << root
            parent[end] = row
            while end != UNPAIRED:
                row = parent[end]
                mate[end], mate[row], end = row, end, mate[row]
            return True

        def find_base(row: int) -> int:
            while base[row] != row:
                base[row] = base[base[row]]
                row = base[row]
            return row

        def iter_bases_to_root(row: int) -> Iterator[int]:
            yield (row := find_base(row))
            while row != root:
                yield (row := find_base(parent[mate[row]]))

        while queue:
            row = queue.popleft()
            for inner in _iter_bits(self._filter_compatible(row, self._unvisited)):
                if self._unvisited >> inner & 1:
                    self._unvisited ^= 1 << inner | 1 << mate[inner]
                    parent[inner] = row
                    for new in (inner, mate[inner]):
                        base[new], members[new] = new, 1 << new
                    if try_augment_from(mate[inner]):
                        return
            # An edge between two outer rows closes an odd cycle, all of whose rows become outer.
            while across := self._filter_compatible(row, outer & ~members[find_base(row)]):
                other = _get_lowest_bit(across)
                ancestor_bases = set(iter_bases_to_root(row))
                stem = next(
                    candidate_base
                    for candidate_base in iter_bases_to_root(other)
                    if candidate_base in ancestor_bases
                )
                cycle = []
                for side, child in ((row, other), (other, row)):
                    while find_base(side) != stem:
                        parent[side], child = child, mate[side]
                        cycle += [side, child]
                        side = parent[child]
                for absorbed in set(map(find_base, cycle)) - {stem}:
                    base[absorbed] = stem
                    members[stem] |= members.pop(absorbed)
                if any(try_augment_from(cycle_row) for cycle_row in cycle if not outer >> cycle_row & 1):
                    return

    def _filter_compatible(self, row: int, candidates: int) -> int:
        excluded = 1 << row
        for tag in self._tags[row]:
            excluded |= self._tag_to_rows[tag]
        return candidates & ~excluded

    def _select_best(self, row: int, candidates: int) -> tuple[int, float]:
        if self._vectors is None:
            return _get_lowest_bit(candidates), 0.0
        packed = np.frombuffer(candidates.to_bytes(len(self.mate) // 8 + 1, "little"), np.uint8)
        rows = np.flatnonzero(np.unpackbits(packed, bitorder="little"))
        similarity = np.einsum("rd,d->r", self._vectors[rows], self._vectors[row])
        return int(rows[similarity.argmax()]), float(similarity.max())
