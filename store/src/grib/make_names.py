"""Print names.tsv from the definitions that the eccodes package carries: python make_names.py > names.tsv"""

import re
import subprocess
from collections.abc import Iterator
from importlib.metadata import distribution, version

ECMWF_TABLES = {"128", "131", "132", "140", "151", "162", "171", "172", "174", "210", "228", "235"}
# As names.rs knows them. A rule that asks about anything else is left out.
FACTS = {
    "indicatorOfTypeOfLevel": "s1",
    "level": "v1",
    "typeOfFirstFixedSurface": "s1",
    "scaleFactorOfFirstFixedSurface": "f1",
    "scaledValueOfFirstFixedSurface": "v1",
    "typeOfSecondFixedSurface": "s2",
    "scaleFactorOfSecondFixedSurface": "f2",
    "scaledValueOfSecondFixedSurface": "v2",
    "typeOfStatisticalProcessing": "stat",
    "indicatorOfUnitForTimeRange": "unit",
    "lengthOfTimeRange": "span",
    "typeOfGeneratingProcess": "gen",
    "probabilityType": "prob",
    "scaleFactorOfLowerLimit": "fl",
    "scaledValueOfLowerLimit": "vl",
    "localTablesVersion": "local",
}
CODES = {1: ["table2Version", "indicatorOfParameter"], 2: ["discipline", "parameterCategory", "parameterNumber"]}
LOCAL = {"7": "localConcepts/kwbc/", "98": "localConcepts/ecmf/", "0": ""}

Rule = tuple[tuple[str, str], ...]


def definition(path: str) -> str:
    tool = str(distribution("eccodeslib").locate_file("eccodeslib/bin/codes_export_resource"))
    exported = subprocess.run([tool, "-d", path, "/dev/stdout"], capture_output=True, text=True, check=False)
    return re.sub(r"(?m)^\s*#.*", "", exported.stdout)


def concept(path: str) -> dict[Rule, str]:
    """Each rule's answer, in the order in which a later rule wins a tie."""
    answers: dict[Rule, str] = {}
    for answer, body in re.findall(r"'(.*?)'\s*=\s*\{([^}]*)\}", definition(path)):
        rule = tuple(sorted(re.findall(r"(\w+)\s*=\s*([^;]*?)\s*;", body)))
        answers.pop(rule, None)
        answers[rule] = answer
    return answers


def conditions(facts: dict[str, str]) -> str | None:
    if all(key in FACTS and "[" not in value for key, value in facts.items()):
        return " ".join(f"{FACTS[key]}={value.removesuffix('missing()')}" for key, value in facts.items())
    return None


def parameters(edition: int, centre: str, folder: str, era: str) -> Iterator[list[str]]:
    ids, units = (concept(f"grib{edition}/{folder}{key}{era}.def") for key in ("paramId", "units"))
    cf_names = concept(f"grib{edition}/{folder}cfVarName.def")
    for rule, name in concept(f"grib{edition}/{folder}shortName{era}.def").items():
        facts = dict(rule)
        code = [facts.pop(key) for key in CODES[edition]]
        # ECMWF's discipline 192 repeats its tables for edition 1.
        is_kept = code[0] != "192" if edition == 2 else centre != "98" or code[0] in ECMWF_TABLES
        if is_kept and name != "~" and (asked := conditions(facts)) is not None:
            cf_name = cf_names.get(rule, name)
            answer = [name, ids[rule], units[rule].strip("~"), "" if cf_name == name else cf_name]
            yield [".".join(code), centre, asked, *answer]


def levels(edition: int, centre: str, folder: str) -> Iterator[list[str]]:
    for rule, name in concept(f"grib{edition}/{folder}typeOfLevel{'Concept' * (edition - 1)}.def").items():
        facts = {key: value for key, value in rule if key not in ("pressureUnits", "genVertHeightCoords", "NV")}
        code = facts.pop("indicatorOfTypeOfLevel" if edition == 1 else "typeOfFirstFixedSurface", None)
        if code and (edition, name) != (2, "isobaricInPa") and (asked := conditions(facts)) is not None:
            yield [f"L{edition}.{code}", centre, asked, name]


def of_era(era: int, row: list[str]) -> list[str]:
    return [*row[:2], f"era={era} {row[2]}".strip(), *row[3:]]


def rows() -> Iterator[list[str]]:
    for centre, folder in LOCAL.items():
        yield from levels(1, centre, folder)
        yield from levels(2, centre, folder)
        yield from parameters(1, centre, folder, "")
        # ECMWF has renamed many parameters, but keeps the old names for its own older messages.
        old, new = (list(parameters(2, centre, folder, era)) for era in (".lte33", ""))
        yield from (row if row in new else of_era(0, row) for row in old)
        yield from (of_era(1, row) for row in new if row not in old)
    yield from parameters(2, "-", "", ".legacy")
    for prefix, table in (("C", "common/c-11.table"), ("T", "mars/type.table")):
        for code, name in re.findall(r"(?m)^(\d+) (\w*[a-z]\w*) ", definition(table)):
            yield [prefix + code, "0", "", name]


print(f"# Made by make_names.py from ecCodes {version('eccodeslib')}: copyright ECMWF, under the Apache License 2.0.")
print("# Code, centre (0 for all, - as a last resort), conditions, name, paramId, units, cfgrib's name.")
print("# A code is a parameter's, or that of a type of level (L), a centre (C) or a MARS type (T).")
for row in rows():
    print("\t".join(row).rstrip())
