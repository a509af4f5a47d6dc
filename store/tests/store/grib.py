"""Write GRIB files, and say what ecCodes and cfgrib read in them, as JSON for grib.rs: grib.py TASK SCRATCH [DATA]"""

import json
import sys
from pathlib import Path

import eccodes as ec
import grib_made
import numpy as np
from cfgrib import dataset

MISSING = 1e36


def handles(path):
    ec.codes_grib_multi_support_on()
    with open(path, "rb") as file:
        while (handle := ec.codes_grib_new_from_file(file)) is not None:
            yield handle
        ec.codes_grib_multi_support_reset_file(file)
    ec.codes_grib_multi_support_off()


class Cases:
    def __init__(self, scratch):
        self.scratch, self.all, self.arrays = scratch, [], 0

    def save(self, values):
        self.arrays += 1
        path = self.scratch / f"{self.arrays}.f64"
        np.asarray(values, "f8").tofile(path)
        return str(path)

    def write(self, name, *messages):
        path = self.scratch / name
        path.write_bytes(b"".join(messages))
        return path

    def add(self, path, variable=None, where=None, values=None, coords=None, **expected):
        self.all.append(
            {
                "folder": str(path.parent),
                "pattern": path.name + (f"#{variable}" if variable else ""),
                "conditions": [f"{key}={value}" for key, value in (where or {}).items()],
                "values": None if values is None else self.save(values),
                "coords": {name: self.save(labels) for name, labels in (coords or {}).items()},
                **expected,
            }
        )

    def as_cfgrib(self, path, variable=None, where=None, coords=None, **expected):
        keys = {**({"shortName": variable} if variable else {}), **(where or {})}
        keys = {key.replace("level", "level:float"): value for key, value in keys.items()}
        variables = dataset.open_file(
            str(path), indexpath="", filter_by_keys=keys, values_dtype=np.dtype("f8")
        ).variables
        (array,) = (array for array in variables.values() if isinstance(array.data, dataset.OnDiskArray))
        labels = {name: coord.data for name, coord in variables.items() if coord is not array and name != "level"}
        if np.ndim(labels["valid_time"]) == 0:
            del labels["valid_time"]
        expected = {"values": array.data.build_array(), "dims": array.dimensions, **expected}
        self.add(path, variable, where, coords=labels | (coords or {}), units=array.attributes["units"], **expected)

    def each_field(self, path):
        """Every field by itself, which must also be found by what ecCodes says of it."""
        for count, handle in enumerate(handles(path), 1):
            keys = ["typeOfLevel", "stepType", "stepRange", "dataDate", "dataTime", "gridType", "edition", "centre"]
            where = {key: ec.codes_get_string(handle, key) for key in keys} | {"count": count}
            ec.codes_set(handle, "missingValue", MISSING)
            values = ec.codes_get_values(handle)
            if ec.codes_get(handle, "alternativeRowScanning"):
                rows = values.reshape(ec.codes_get(handle, "Nj"), -1)
                rows[1::2] = rows[1::2, ::-1].copy()
            name = ec.codes_get(handle, "shortName")
            self.add(path, None if name == "unknown" else name, where, np.where(values == MISSING, np.nan, values))
            ec.codes_release(handle)


def published(cases, data):
    for folder, name, where in [
        ("era5_uk_grib", "2t", {}),
        ("grib_steps", "t", {}),
        ("grib_bitmap", None, {}),
        ("grib_nam", "t", {"typeOfLevel": "isobaricInhPa"}),
        ("grib_jpeg", "pwat", {}),
        ("grib_ccsds", "t", {}),
        ("grib_ndfd", "tmax", {}),
    ]:
        for path in sorted((Path(data) / folder).iterdir()):
            cases.as_cfgrib(path, name, where)
            if folder in ("grib_nam", "grib_jpeg"):
                cases.each_field(path)


if __name__ == "__main__":
    task, scratch, *arguments = sys.argv[1:]
    found = Cases(Path(scratch))
    (published if task == "published" else getattr(grib_made, task))(found, *arguments)
    print(json.dumps(found.all))
