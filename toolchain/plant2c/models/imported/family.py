"""What `import` gives, and what its model files load as."""

from dataclasses import dataclass
from typing import ClassVar, Self

from plant2c.data.record import Record
from plant2c.errors import InputError
from plant2c.models.base import Model
from plant2c.models.imported import linear, network  # noqa: F401  (model files find forms by their tags)


@dataclass(kw_only=True, eq=False)
class Imported(Model):
    """A linear system or a network from elsewhere. It predicts, saves and exports, but is never fitted."""

    KIND: ClassVar[str] = "imported"

    def fit_record(self, record: Record, target: str | None = None) -> Self:
        raise InputError("an imported model cannot be fitted: its numbers are those of its source")
