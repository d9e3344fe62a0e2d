"""Every setting, defined once. The command line's options and the YAML keys are made from these fields."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from raywyck.errors import SettingsError
from raywyck.storage import Location


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _comma_separated(value: Any) -> Any:
    return [part.strip() for item in _listed(value) for part in str(item).split(",") if part.strip()]


Path = Annotated[str, Field(min_length=1)]
Paths = Annotated[list[Path], BeforeValidator(_listed)]
Seed = Annotated[int, Field(ge=0, lt=2**32, description="Seed of everything random.")]
Potential = Annotated[Literal["chgnet"], Field(description="The potential that relaxes the crystals.")]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    device: Literal["auto", "cpu", "gpu"] = Field(
        "auto", description="auto takes the GPUs that are there; gpu waits for a cluster to get some; or cpu."
    )
    cpus: int | None = Field(None, ge=1, description="CPU cores to use, when not on a cluster. Default: all.")

    @classmethod
    def load(cls, config: str | None, given: Mapping[str, Any]) -> Self:
        """From a YAML file, if any, and from values that overrule it."""
        try:
            return cls(**{**(_read_yaml(Location.of(config)) if config else {}), **given})
        except ValidationError as error:
            raise SettingsError("; ".join(map(_explain, error.errors()))) from error


class TrainSettings(Settings):
    data: Paths = Field(min_length=1, description="Tables, CIF files or folders, or mp-20 or perov-5.")
    out: Path = Field(description="The model folder to write.")
    n_elements: Annotated[list[Annotated[int, Field(ge=1)]], BeforeValidator(_comma_separated)] = Field(
        [], description="Train only on crystals with these numbers of elements, such as 2,3. Default: all."
    )
    epochs: int = Field(60, ge=1, description="Passes over the training split.")
    batch_size: int = Field(256, ge=1, description="Genes per step, over all workers together.")
    learning_rate: float = Field(3e-3, gt=0, description="At its peak.")
    kl_weight: float = Field(0.05, gt=0, description="Weight of the KL loss.")
    latent_size: int = Field(32, ge=1, le=256, description="Dimensions of the latent space.")
    width: int = Field(384, ge=1, description="Of the network's hidden layers.")
    seed: Seed = 0
    workers: int = Field(1, ge=1, description="Ray Train workers. They share out each batch.")


class PoolSettings(Settings):
    """How relaxations are spread over actors. No result depends on these, beyond rounding."""

    min_actors: int = Field(1, ge=1, description="On a cluster, the relaxation pool shrinks no further.")
    max_actors: int | None = Field(
        None, ge=1, description="The pool grows no further. Default: one per GPU or core there is."
    )
    shard_size: int | None = Field(
        None, ge=1, description="Candidates per shard. Default: 50 to 125 on CPUs, 2,000 on GPUs."
    )
    hang_seconds: float = Field(600, gt=0, description="A worker that takes no step for this long is ended.")

    @model_validator(mode="after")
    def _bounds_are_in_order(self) -> Self:
        if self.max_actors and self.max_actors < self.min_actors:
            raise ValueError(f"--max-actors {self.max_actors} is under --min-actors {self.min_actors}")
        return self


class ScreenSettings(PoolSettings):
    out: Path = Field(description="The run folder. The same command again resumes it.")
    model: Path = Field("bundled", description="A folder from `raywyck train`, or bundled.")
    inputs: Paths = Field([], description="Screen these genes or structures instead of sampling.")
    candidates: int = Field(100, ge=1, description="Genes to build and relax. Raising it adds to a run.")
    samples: int | None = Field(
        None, ge=1, description="The most latent samples to draw. Default: 1,000 for each candidate."
    )
    near: Paths = Field([], description="Sample around the latents of these crystals, as in the paper.")
    noise: float = Field(0.5, ge=0, description="Standard deviation of the noise for `near`.")
    elements: Annotated[list[str], BeforeValidator(_comma_separated)] = Field(
        [], description="Use only these elements, such as Li,Mn,O. Default: all but radioactive ones and Yb."
    )
    keep_known: bool = Field(False, description="Also relax genes that are already known.")
    keep_repeats: bool = Field(False, description="Relax a gene each time that it is sampled.")
    starts: int = Field(2, ge=1, le=1000, description="The most starts to relax for each gene.")
    max_steps: int = Field(300, ge=1, description="Steps after which a start counts as not converged.")
    seed: Seed = 0
    potential: Potential = "chgnet"
    reference: Paths = Field(
        ["bundled"],
        min_length=1,
        description="bundled, mp, a table or entries JSON. The first decides hits; others add a column.",
    )
    known: Paths = Field([], description="Further genes or structures that are not novel.")
    bundled_known: bool = Field(True, description="Count the Materials Project's genes as known.")
    threshold: float = Field(
        0.08, gt=-0.1, description="E_hull under which a crystal counts as stable, in eV/atom."
    )

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        sampling = {"candidates", "samples", "near", "noise", "elements", "keep_known", "keep_repeats"}
        if self.inputs and (unused := sorted(sampling & self.model_fields_set)):
            raise ValueError(
                f"{_option(unused[0])} is for sampling, but with --inputs every input is a candidate"
            )
        if "noise" in self.model_fields_set and not self.near:
            raise ValueError("--noise needs --near")
        if self.samples is not None and self.samples < self.candidates:
            raise ValueError(f"--samples {self.samples} cannot give --candidates {self.candidates}")
        return self

    @property
    def most_samples(self) -> int:
        return self.samples or 1000 * self.candidates


class ReferenceSettings(PoolSettings):
    structures: Paths = Field(min_length=1, description="Tables with a cif column, CIF files or folders.")
    out: Path = Field(description="The table to write, ending in .csv or .csv.gz.")
    potential: Potential = "chgnet"

    @model_validator(mode="after")
    def _out_is_a_table(self) -> Self:
        if not self.out.endswith((".csv", ".csv.gz")):
            raise ValueError(f"--out {self.out} must end in .csv or .csv.gz")
        return self


def _read_yaml(file: Location) -> dict[str, Any]:
    try:
        values = yaml.safe_load(file.read()) or {}
    except yaml.YAMLError as error:
        raise SettingsError(f"{file}: is not valid YAML ({error})") from error
    if not isinstance(values, dict):
        raise SettingsError(f"{file}: must hold lines of the form `key: value`")
    return {str(key).replace("-", "_"): value for key, value in values.items()}


def _option(name: object) -> str:
    return "--" + str(name).replace("_", "-")


def _explain(error: Any) -> str:
    if not error["loc"]:
        return str(error["msg"]).removeprefix("Value error, ")
    name = error["loc"][0]
    if error["type"] == "missing":
        return f"{name.upper() if name in ('data', 'structures') else _option(name)} is required"
    if error["type"] == "extra_forbidden":
        return f"there is no setting {name!r}"
    return f"{_option(name)} {error['input']}: {error['msg'][0].lower()}{error['msg'][1:]}"
