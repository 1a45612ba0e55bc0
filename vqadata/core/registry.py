"""Named definitions of one kind: the built-in ones, and those that other packages add as entry points."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from vqadata.errors import InputError, format_unknown_name

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


class Registry[Definition](Mapping[str, Definition]):
    """A mapping from name to definition. An entry point is imported only when its name is looked up.

    Args:
        kind: What a definition is called in error messages, such as "metric".
        entry_point_group: The group under which other packages add definitions.
        built_in: The built-in definitions. An entry point cannot replace one.
    """

    def __init__(self, kind: str, entry_point_group: str, built_in: Mapping[str, Definition]) -> None:
        self._kind, self._entry_point_group, self._built_in = kind, entry_point_group, built_in

    def __getitem__(self, name: str) -> Definition:
        return self._built_in[name] if name in self._built_in else self._entry_points[name].load()

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._built_in, *self._entry_points]))

    def __len__(self) -> int:
        return len(self._built_in.keys() | self._entry_points.keys())

    def find(self, name: str) -> Definition:
        """Return the definition called `name`, or raise `InputError` with the nearest name."""
        if name not in self:
            raise InputError(format_unknown_name(self._kind, name, self))
        return self[name]

    @cached_property
    def _entry_points(self) -> dict[str, EntryPoint]:
        from importlib.metadata import entry_points  # slow to import

        return {point.name: point for point in entry_points(group=self._entry_point_group)}
