"""What the score holds fixed: sets of hyperparameters, and the tables into which each sorts the pairs of models."""

import itertools
from dataclasses import dataclass

import numpy as np

from pgdl.arrays import Array
from pgdl.scoring.reference import Reference

_UNUSED = -1


@dataclass(frozen=True)
class Tables:
    """Of n models, the ordered pair (i, j) has the number i * n + j."""

    of_pair: Array  # (n * n,): the table of each pair; negative for a pair that is not counted
    reversed: Array  # (T,): the table that holds (j, i), for the one that holds (i, j)

    def split(self, outcome: Array, outcomes: int) -> list[Array]:
        """The pairs of each (table, outcome), in that order. `outcome` (n * n,) runs from 0 to `outcomes` - 1."""
        counted = np.flatnonzero(self.of_pair != _UNUSED)
        cells = self.of_pair[counted] * outcomes + outcome[counted]
        sizes = np.bincount(cells, minlength=len(self.reversed) * outcomes)
        narrow = cells.astype(np.min_scalar_type(len(sizes)))  # NumPy sorts short integers in linear time
        return np.split(counted[np.argsort(narrow, kind="stable")].astype(np.int32), np.cumsum(sizes)[:-1])


def conditioning_sets(reference: Reference) -> dict[tuple[str, ...], Tables]:
    """Pairs of hyperparameters; fewer where there are under three, or where pairs leave every model alone.

    A task with binned hyperparameters has every set of at most two. A name or id that differs for every model is
    left out: given it, any measure would score 100.
    """
    count = len(reference.models)
    varied = [name for name, values in reference.hyperparameters.items() if len(set(values)) > 1]
    ids = [name for name in varied if len(set(reference.hyperparameters[name])) == count] if len(varied) > 1 else []
    names = [name for name in reference.hyperparameters if name not in ids]
    if reference.positions:
        # Fine tables overstate what any measure knows, so the coarser sets compete for the minimum too.
        sets = [chosen for size in (2, 1, 0) for chosen in itertools.combinations(names, size)]
        return {chosen: _tables(reference, chosen) for chosen in sets}
    for size in range(min(2, len(reference.hyperparameters) - 1), 0, -1):
        sets = list(itertools.combinations(names, size))
        if any(reference.groups(chosen).max() + 1 < count for chosen in sets):
            return {chosen: _tables(reference, chosen) for chosen in sets}
    return {(): _tables(reference, ())}


def _tables(reference: Reference, names: tuple[str, ...]) -> Tables:
    """A table for each ordered pair of groups, split further by which model is higher in each binned hyperparameter.

    Bins alone would leave a measure that follows the learning rate free to order the models within a bin. Once a
    table also fixes which of its two models has the higher rate, such a measure is constant in it, and scores zero.
    """
    groups = reference.groups(names)
    keys = groups[:, None] * (groups.max() + 1) + groups[None, :]
    binned = [reference.positions[name] for name in names if name in reference.positions]
    for position in binned:
        keys = 3 * keys + 1 + np.sign(position[:, None] - position[None, :])
    counted = np.ones(keys.shape, bool)
    if binned:
        # Split that way, the pairs (i, i) would have tables to themselves, in which any measure is perfect.
        np.fill_diagonal(counted, False)
    in_use = np.bincount(keys[counted]) > 0
    of_pair = np.full(keys.shape, _UNUSED, np.int32)
    of_pair[counted] = (np.cumsum(in_use) - 1)[keys[counted]]
    reversed_table = np.zeros(in_use.sum(), int)
    reversed_table[of_pair[counted]] = of_pair.T[counted]
    return Tables(of_pair.ravel(), reversed_table)
