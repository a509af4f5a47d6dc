"""Times, bounds and references, with what CF says that they mean."""

import numpy as np
from awkward import NAN, create, put

DAYS = "days since 2001-01-01"


def series(cases, name, times, attrs, ends=None, dims=("time", "nv"), on_bounds=None, on_data=None, **expected):
    times = np.asarray(times)
    with create(path := cases.scratch / f"{name}.nc", time=len(times), nv=2) as nc:
        put(nc, "time", ("time",), times, attrs)
        put(nc, "v", ("time",), np.ones(len(times)), on_data)
        if ends is not None:
            put(nc, "ends", dims, np.array(ends, "f8"), on_bounds)
    if "dates" in expected:
        expected["coords"] = [["time", expected.pop("dates")]]
    cases.array(path, "v", np.ones(len(times)), ["time"], **{"warnings": [], **expected})


def clocks(cases):
    months = ["calendar, as CDO"]
    table = {
        "months": ("months since 2000-01-31", None, [-2, 1, 13], ["1999-11-30", "2000-02-29", "2001-02-28"], months),
        "halves": ("months since 1960-01-01", "noleap", [0.5, 1.5], ["1960-01-16T12:00:00", "1960-02-15"], months),
        "short": ("months since 1960-01-01", "360", [0.5, 1.5], ["1960-01-16", "1960-02-16"], []),
        "years": ("years since 1-7-1", "julian", [-1, 0.0833, 4], ["-0001-07-01", "0001-08-01", "0005-07-01"], months),
        "day": (
            "day as %Y%m%d.%f",
            "360_day",
            [20010230.25, 20010301.0416667],
            ["2001-02-30T06:00:00", "2001-03-01T01:00:00"],
            [],
        ),
        "month": ("month as %Y%m.%f", None, [200102.5], ["2001-02-15"], []),
        "year": ("year as %Y.%f", None, [1850.0], ["1850-01-01"], []),
        "leap": ("seconds since 2016-12-31 23:59:58", "utc", [1, 3], ["2016-12-31T23:59:59", "2017-01-01"], []),
        "leaps": ("seconds since 1972-01-01", "utc", [16437 * 86400 + 27], ["2017-01-01"], []),
        "before": ("seconds since 2017-01-01", "utc", [-2], ["2016-12-31T23:59:59"], []),
        "single": ("days since 1850-01-01", None, np.float32([60000 + 1 / 24]), ["2014-04-11T01:00:00"], []),
        "double": ("days since 1-1-1", "noleap", [730000 + 1 / 24], ["2001-01-01T01:00:00"], []),
        "perpetual": (DAYS, "none", [1.0], [1.0], ["no dates"]),
    }
    for name, (units, calendar, times, dates, warnings) in table.items():
        attrs = {"units": units} | ({"calendar": calendar} if calendar else {})
        series(cases, name, times, attrs, dates=dates, warnings=warnings)
    absolute = {"units": "day as %Y%m%d.%f"}
    series(cases, "no_day", [20010230.0], absolute, refusal="no date in the standard")
    series(cases, "coarse", np.float32([20010102]), absolute, refusal="float32")
    series(cases, "mars", [0], {"units": DAYS, "month_lengths": [56] * 12}, refusal="month_lengths")


def bounds(cases):
    attrs, cells = {"units": DAYS, "bounds": "ends"}, np.array([[0, 31], [31, 59]])
    shown = ["2001-01-01", "2001-02-01", "2001-02-01", "2001-03-01"]

    def add(name, ends, attrs=attrs, **more):
        series(cases, name, [31, 59], attrs, ends, **more)

    add("plain", cells, bounds=shown)
    add(
        "turned",
        [[0, 30], [31, 59]],
        dims=("nv", "time"),
        bounds=["2001-01-01", "2001-02-01", "2001-01-31", "2001-03-01"],
    )
    add("backwards", cells[:, ::-1], bounds=shown)
    add("own_units", (cells + 1) * 24, on_bounds={"units": "hours since 2000-12-31"}, bounds=shown)
    add("calendar", cells, on_bounds={"calendar": "360_day"}, dates=["2001-02-02", "2001-02-30"])
    add("absent", None, bounds=[])
    add("missing", cells * NAN, bounds=[])
    add("patchy", [[0, 31], [NAN, NAN]], bounds=[*shown[:2], "NaN", "NaN"])
    add("zero", cells * 0, bounds=[], warnings=["lie far"])
    add("stale", cells + 365, bounds=[], warnings=["lie far"])
    add("misshapen", [0, 31], dims=("time",), bounds=[], warnings=["two for each"])
    decades = cells + [0, 3650]
    add("climatology", decades, {"units": DAYS, "climatology": "ends"}, bounds=[])
    add("methods", decades, on_data={"cell_methods": "time: mean within years time: mean over years"}, bounds=[])
    add("unmarked", decades, bounds=[], warnings=["climatology"])
    with create(path := cases.scratch / "auxiliary.nc", step=1, nv=2) as nc:
        put(nc, "start", (), np.array(31.0), {"units": DAYS, "bounds": "start_ends"})
        put(nc, "start_ends", ("nv",), cells[0])
        put(nc, "centre", ("step",), np.array([45.0]), attrs)
        put(nc, "ends", ("step", "nv"), cells[1:])
        put(nc, "v", ("step",), np.ones(1), {"coordinates": "start centre"})
    cases.array(path, "", [1], ["step"], bounds=shown)


def references(cases):
    with create(path := cases.scratch / "paths.nc", x=2) as nc:
        put(nc.createGroup("grid"), "lat", ("x",), np.array([5.0, 6.0]))
        put(nc.createGroup("a"), "lon", ("x",), np.array([7.0, 8.0]))
        put(nc, "depth", ("x",), np.zeros(2))
        put(nc.createGroup("a/b"), "v", ("x",), np.ones(2), {"coordinates": "/grid/lat ../lon ../depth /no/lat"})
    cases.array(path, "a/b/v", [1, 1], ["x"], coords=[["lat", [5.0, 6.0]], ["lon", [7.0, 8.0]]])
    for name, dim, attrs, words in [
        ("obs", "obs", {"compress": "lat lon"}, "gathering"),
        ("count", "station", {"sample_dimension": "obs"}, "ragged"),
        ("index", "obs", {"instance_dimension": "station"}, "ragged"),
    ]:
        with create(path := cases.scratch / f"{name}.nc", obs=2, station=2) as nc:
            put(nc, name, (dim,), np.ones(2, "i4"), attrs)
            put(nc, "v", ("obs",), np.ones(2))
            put(nc, "height", ("station",), np.ones(2))
        cases.add(path, "v", refusal=words)
        cases.array(path, "height", [1, 1], ["station"])


def make(cases):
    for family in (clocks, bounds, references):
        family(cases)
