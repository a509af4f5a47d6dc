"""Say what Python's libraries read, as JSON for python.rs: oracle.py TASK SCRATCH [DATA]"""

import json
import sys
from pathlib import Path

import awkward
import conventions
import netCDF4
import numpy as np
import outputs
import stores
import xarray as xr
from cases import Cases


def published(cases, data):
    for path in sorted(Path(data).glob("*/*.nc")):
        cases.every_variable(path)
    stores.like_xarray(cases, Path(data) / "zarr_packed/levels.zarr")
    path = Path(data) / "npy_sst/sst.npy"
    cases.array(path, "ignored", np.load(path))


def written(cases):
    folder = cases.scratch
    expected = [[0, -2.5, np.nan], [1e300, 0, 7]]
    np.testing.assert_array_equal(np.load(folder / "full.npy"), expected)
    for engine, for_empty in [("netcdf4", "netcdf4"), ("scipy", "h5netcdf")]:
        with xr.open_dataset(folder / "full.nc", engine=engine) as ds:
            np.testing.assert_array_equal(ds.tas, expected)
            assert set(ds.data_vars) == {"tas", "time_bnds"} and ds.tas.units == "K"
            assert str(ds.time_bnds.values[1, 1]) == "1970-01-03 00:00:00"
            assert set(ds.tas.coords) == {"time", "station", "lat", "height"}
            assert ds.station.values.tolist() == ["Montréal", "=1+1", "a,b"]
            assert str(ds.time.values[1]) == "1970-01-02 12:00:00"
            assert ds.time.dt.calendar == "360_day"
            assert ds.history == "a test" and ds.Conventions.startswith("CF-")
        with xr.open_dataset(folder / "empty.nc", engine=for_empty) as ds:
            assert ds.tas.shape == (2, 0)
        with xr.open_dataset(folder / "scalar.nc", engine=engine) as ds:
            assert ds.tas.item() == 4.5
    with netCDF4.Dataset(folder / "full.nc") as nc:
        assert np.isnan(nc["tas"]._FillValue)
    cases.every_variable(folder / "full.nc")


if __name__ == "__main__":
    task, scratch, *arguments = sys.argv[1:]
    tasks = {"awkward": awkward.make, "published": published, "written": written}
    tasks |= {"conventions": conventions.make, "outputs": outputs.check}
    tasks |= {"stores": stores.make, "large": stores.large, "small": stores.small}
    found = Cases(Path(scratch))
    tasks[task](found, *arguments)
    print(json.dumps(found.all))
