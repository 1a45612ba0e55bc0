"""The split, or fold, that each new row must take because of its links to the base's rows."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Codes, Mask
from vqadata.images.units import SplitGroups, list_link_tables, units

#: The label of a row that may go anywhere, and of a row that links two labels.
FREE, CONFLICT = -1, -2


@dataclass(frozen=True)
class PinnedGroups:
    """Split groups in each of which all rows have the same label."""

    groups: SplitGroups
    #: For each row, the index of a split or fold, or `FREE` or `CONFLICT`.
    row_to_label: Codes

    def select_rows(self, mask: Mask) -> PinnedGroups:
        return PinnedGroups(self.groups.select_rows(mask), self.row_to_label[mask])

    @property
    def group_to_label(self) -> Codes:
        labels = np.empty(len(self.groups), np.intp)
        labels[self.groups.row_to_group] = self.row_to_label
        return labels


def pin_groups(data: Dataset, row_to_label: Codes) -> PinnedGroups:
    """Extend `row_to_label` to the `FREE` rows that are linked to a row with a label."""
    groups = units(data)
    label = pl.when(pl.col("label") != FREE).then("label")
    bounds = pl.DataFrame({"label": row_to_label, "group": groups.row_to_group}).select(
        low=label.min().over("group").fill_null(FREE), high=label.max().over("group").fill_null(FREE)
    )
    low, high = (column.to_numpy() for column in bounds)
    labels = np.where(row_to_label == FREE, low, row_to_label)
    if not (is_mixed := low != high).any():
        return PinnedGroups(groups, labels)
    # A group with several labels is divided by label, and its free rows by connected component.
    components = np.zeros(len(labels), np.intp)
    for row, (new_label, component) in _resolve_mixed_groups(data, row_to_label, is_mixed).items():
        labels[row], components[row] = new_label, component
    offsets = np.where(labels == FREE, labels.max() + 1 + components, labels) - CONFLICT
    row_keys = groups.keys[groups.row_to_group] + (offsets * is_mixed).astype(np.uint64)
    keys, row_to_group = np.unique(row_keys, return_inverse=True)
    return PinnedGroups(SplitGroups(row_to_group, keys), labels)


def _resolve_mixed_groups(data: Dataset, row_to_label: Codes, is_mixed: Mask) -> dict[int, tuple[int, int]]:
    """Return the label and component of each `FREE` row in `is_mixed`.

    Rows are added one at a time, starting with those that are linked to a labelled row directly. Only a
    row that would connect two labels becomes a `CONFLICT`, and not the rest of its group.
    """
    from scipy.cluster.hierarchy import DisjointSet

    links = pl.concat(
        table.select("row", link=f"{index} " + pl.col("link").cast(pl.String))
        for index, table in enumerate(list_link_tables(data))
    )
    links = links.filter(is_mixed[links["row"].to_numpy()])
    links = links.with_columns(label=row_to_label[links["row"].to_numpy()])
    anchors = links.filter(pl.col("label") != FREE).group_by("link").agg(pl.col("label").unique())
    free_links = links.filter(label=FREE).drop("label").join(anchors, on="link", how="left")
    link_labels = {link: set(labels or ()) for _, link, labels in free_links.unique("link").iter_rows()}
    rows = free_links.group_by("row").agg("link", is_indirect=pl.col("label").is_null().all())
    rows = rows.with_columns(data.select("question_id").to_series().gather(rows["row"]))
    row_links = dict(rows.sort("is_indirect", "question_id").select("row", "link").iter_rows())

    components, results, accepted = DisjointSet(link_labels), {}, {}
    for row, keys in row_links.items():
        labels = set().union(*(link_labels[components[key]] for key in keys))
        if len(labels) > 1:
            results[row] = CONFLICT, 0
            continue
        for key in keys:
            components.merge(keys[0], key)
        link_labels[components[keys[0]]], accepted[row] = labels, keys[0]
    component_indices: dict[str, int] = {}
    for row, key in accepted.items():
        index = component_indices.setdefault(root := components[key], len(component_indices))
        results[row] = min(link_labels[root], default=FREE), index
    return results
