"""Opens the files that outputs.rs wrote, with xarray and with CDO."""

import subprocess

import cftime
import numpy as np
import xarray as xr


def cdo(operator, path):
    done = subprocess.run(["cdo", "-s", *operator.split(), path], capture_output=True, text=True, check=False)
    assert done.returncode == 0, (operator, path.name, done.stderr)
    # It prints this note among the results when its steps are not times.
    return "\n".join(line for line in done.stdout.splitlines() if "set_base_time" not in line)


def check_file(path):
    with xr.open_dataset(path, decode_times=xr.coders.CFDatetimeCoder(use_cftime=True), decode_timedelta=False) as ds:
        tas = ds.tas.load()
        assert all(name == "tas" or name.endswith("_bnds") for name in ds.data_vars)
    values = np.arange(float(tas.size))
    values[1:2] = np.nan
    np.testing.assert_array_equal(tas.values.ravel(), values)
    for name in {"season", "member"} & set(tas.dims):
        assert tas[name].values.tolist() == ["DJF", "Jö"]
    summary = cdo("sinfon", path)
    assert " tas" in cdo("infon", path) and tas.units == "K" in cdo("showunit", path).split()
    seen = [float(word) for word in cdo("outputf,%g,1 -selname,tas", path).split()]
    np.testing.assert_array_equal(np.sort(seen), np.sort(values))
    if tas.dims[-2:] in [("lat", "lon"), ("y", "x")]:
        assert ("lonlat" if "lat" in tas.dims else "curvilinear") in summary and "degrees_north" in summary
    times = [coord for coord in tas.coords.values() if isinstance(coord.values.flat[0], cftime.datetime)]
    for time in times:
        first = cftime.datetime(2000, 2, 28, 1, calendar=time.dt.calendar)
        assert [(date - first).total_seconds() for date in time.values.flat] == [0, 172800][: time.size]
    if tas.dims[:1] == ("step",):
        assert [stamp[-8:] for stamp in cdo("showtimestamp", path).split()] == ["01:00:00", "02:00:00"]
        return
    # CDO has dates only for the first dimension, and no Julian calendar.
    for time in [time for time in times if time.dims == tas.dims[:1] or path.stem == "field"][:1]:
        assert cdo("showtimestamp", path).split() == [date.isoformat() for date in time.values.flat], summary
        spelling = {"noleap": "365_day", "all_leap": "366_day", "julian": "standard"}
        assert f"Calendar = {spelling.get(time.dt.calendar, time.dt.calendar)}" in summary, summary
        assert "Bounds = true" in summary or not time.dims, summary


def check(cases):
    paths, failures = sorted(cases.scratch.glob("*.nc")), []
    for path in paths:
        try:
            check_file(path)
        except AssertionError as failure:
            failures.append(f"{path.name}: {failure}")
    assert len(paths) > 20 and not failures, "\n".join(failures)
