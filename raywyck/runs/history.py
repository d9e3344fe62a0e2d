"""Deriving a shard's rows from its candidates and its records."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from raywyck.crystal.gene import Gene
from raywyck.errors import RaywyckError
from raywyck.runs.folder import CANDIDATES, RunFolder, Shard
from raywyck.runs.records import Records
from raywyck.stability.hits import Mask
from raywyck.stages.rows import Row
from raywyck.stages.stage import Stage


@dataclass(frozen=True)
class History:
    """The stages that a command has run so far, each with the candidates that it chose."""

    run: RunFolder
    n_candidates: int  # the last shard may hold more, from a command that asked for more
    stages: Sequence[tuple[Stage, Mask]] = ()

    def after(self, stage: Stage, chosen: Mask) -> "History":
        return replace(self, stages=[*self.stages, (stage, chosen)])

    def rows(self, shard: Shard) -> list[Row]:
        """Each with its best crystal and energy. They are neither described nor placed on a hull."""
        table = self.run.candidates(shard).read_table()[: self.n_candidates - shard.first]
        if "origin" not in table.column_names:
            origin = "vae" if "sample" in table.column_names else "user"
            table = table.append_column("origin", pa.repeat(origin, len(table)))
        columns = [name for name in (*CANDIDATES.names, "origin") if name in table.column_names]
        rows = [
            Row(
                **given,
                start=given["crystal"],
                formula=given["sites"] and Gene.parse(given["space_group"], given["sites"]).formula,
            )
            for given in table.select(columns).to_pylist()
        ]
        for stage, chosen in self.stages:
            if own := [row for row in rows if chosen[row.index]]:
                stored = Records(self.run, shard, stage.method.name, stage.method.settings).read()
                try:
                    measurements = [stored[row.key] for row in own]
                except KeyError:
                    folder = self.run.records(shard)
                    raise RaywyckError(
                        f"{folder} changed during the run: run the same command again"
                    ) from None
                for row in stage.apply(own, measurements):
                    rows[row.index - shard.first] = row
        return rows
