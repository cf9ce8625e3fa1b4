"""The file of a teacher's outputs: HDF5, with a row for each sample and a record of what the rows are."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from caffepy.data.samples import Array, BadRecord, Indices
from caffepy.data.sources.changes import checked_after
from caffepy.data.sources.hdf5 import Table, open_hdf5
from caffepy.errors import UserError

DATASET = "targets"
VERSION = 1
_FORMAT = "caffepy soft targets"


@dataclass(frozen=True)
class Provenance:
    source: str  # the data set's name, for messages
    samples: int
    checksum: int  # of a few of the samples
    classes: int
    temperature: float  # at which the rows are probabilities; 0 if they are a blob as it was

    def attributes(self) -> dict[str, Any]:
        return {"format": _FORMAT, "version": VERSION, "provenance": json.dumps(asdict(self))}


class TargetFile:
    def __init__(self, path: str) -> None:
        self._path = path
        with open_hdf5(path) as file:
            attributes = dict(file.attrs)
        if str(attributes.get("format")) != _FORMAT:
            raise UserError(f"{path}: not a file of soft targets; `caffepy soft_targets` writes them")
        if str(attributes.get("version")) != str(VERSION):
            raise UserError(
                f"{path}: its format has version {attributes.get('version')}, and this caffepy reads "
                f"{VERSION}; upgrade caffepy, or store the targets again"
            )
        try:
            self.provenance = Provenance(**json.loads(attributes["provenance"]))
            self._table = Table(path, [DATASET])
            if self._table.length != self.provenance.samples:
                raise ValueError
        except (KeyError, TypeError, ValueError, UserError):
            raise UserError(f"{path}: the file is damaged; store the targets again") from None
        self.row_shape = self._table.columns[0].shape

    def read(self, indices: Indices) -> Array:
        with checked_after(watch.check for watch in self._table.watches):
            try:
                return self._table.columns[0].rows(indices)
            except BadRecord as problem:
                raise UserError(f"{self._path}: {problem}; store the targets again") from None
