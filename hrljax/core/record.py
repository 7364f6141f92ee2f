"""The base of the records that check their input."""

import dataclasses
from typing import Any, Self

import equinox as eqx


class Record(eqx.Module):
    """An immutable pytree whose constructor checks and normalises its arguments."""

    @classmethod
    def unchecked(cls, **fields: Any) -> Self:
        """Assemble a record from fields that are already valid and in their stored layout."""
        record = object.__new__(cls)
        for field in dataclasses.fields(cls):
            object.__setattr__(record, field.name, fields[field.name])
        return record

    def with_fields(self, **changes: Any) -> Self:
        """A copy with some stored fields changed. Nothing is checked."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        if unknown := changes.keys() - fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)!r}")
        return self.unchecked(**fields | changes)


def one_line(record: Any, batch: tuple[int, ...], *traits: str | bool, **sizes: Any) -> str:
    """The `repr` of a record: its sizes, then the traits that apply, then any stacked axes."""
    parts = [f"{name}={size}" for name, size in sizes.items()]
    parts += [trait for trait in traits if isinstance(trait, str)]
    if batch:
        parts.append(f"stack of {'x'.join(map(str, batch))}")
    return f"{type(record).__name__}({', '.join(parts)})"
