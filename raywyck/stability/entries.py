"""pymatgen's computed entries as JSON: a list of them, or the Materials Project's table of them."""

import warnings
from typing import Any

from raywyck.crystal.elements import atomic_number
from raywyck.errors import InputError
from raywyck.stability.hull import Phase
from raywyck.storage import Location

DFT = "dft-mp2020"  # GGA and GGA+U with the MP2020 corrections

Entry = dict[str, Any]


def read_entries(file: Location) -> tuple[list[Phase], str]:
    """Each entry's amounts and corrected energy per atom, and what computed those energies."""
    try:
        entries = _listed(file.read_json())
        run_types = {(entry.get("parameters") or {}).get("run_type") or "GGA" for entry in entries}
        if not run_types <= {"GGA", "GGA+U"}:
            return [_phase(entry) for entry in entries], " and ".join(sorted(run_types))
        is_raw = all((e.get("parameters") or {}).get("run_type") and not _correction(e) for e in entries)
        return [_phase(entry) for entry in (_with_mp2020(entries, file) if is_raw else entries)], DFT
    except (AttributeError, KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise InputError(f"{file}: does not hold pymatgen computed entries ({error!r})") from error


def _listed(document: Any) -> list[Entry]:
    if isinstance(document, dict):
        document = document.get("entry", document.get("entries", document))
    return list(document.values() if isinstance(document, dict) else document)


def _correction(entry: Entry) -> float:
    return float(entry.get("correction") or 0)


def _phase(entry: Entry) -> Phase:
    amounts: dict[int, float] = {}
    for species, amount in entry["composition"].items():
        z = atomic_number(species.rstrip("0123456789.+-"))
        amounts[z] = amounts.get(z, 0) + amount
    return amounts, (entry["energy"] + _correction(entry)) / sum(amounts.values())


def _with_mp2020(entries: list[Entry], file: Location) -> list[Entry]:
    from monty.json import MontyDecoder
    from pymatgen.analysis.compatibility import CompatibilityError, MaterialsProject2020Compatibility

    scheme = MaterialsProject2020Compatibility(check_potcar=False)
    try:
        with warnings.catch_warnings(action="ignore"):  # about each guess of oxidation states
            corrected = scheme.process_entries(MontyDecoder().process_decoded(entries), on_error="raise")
    except CompatibilityError as error:
        raise InputError(
            f"{file}: its energies are uncorrected, and MP2020 does not fit them ({error})"
        ) from error
    return [entry.as_dict() for entry in corrected]
