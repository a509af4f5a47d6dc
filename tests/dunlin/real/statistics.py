"""Run the standard analyses on files cut at random, and compare them with xarray and SciPy."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.stats
import xarray as xr

PART, DUNLIN, LAPTOP, *SITES = sys.argv[1], sys.argv[2], *map(Path, sys.argv[3:])
TIMES = xr.coders.CFDatetimeCoder(use_cftime=True)
SEASONS = ["DJF", "MAM", "JJA", "SON"]
YEAR_DAYS = {"standard": 365.2425, "noleap": 365, "360_day": 360, "all_leap": 366, "julian": 365.25}
STATISTICS = ["mean", "std", "sum", "min", "max", "count"]
warnings.simplefilter("ignore")


def dunlin(folder, *args):
    env = os.environ | {"DUNLIN_HOME": str(folder / "home")}
    said = subprocess.run([DUNLIN, *args, "--json"], cwd=folder, env=env, capture_output=True, check=False)
    return json.loads(said.stdout) if said.stdout else {"error": said.stderr.decode()}


def run(*args, at=LAPTOP):
    """The outputs, and the warnings in one text."""
    shutil.rmtree(at / "out", ignore_errors=True)
    ran = dunlin(at, "run", *args, "--out", "out")
    assert ran["error"] is None, (args, ran["error"])
    assert len(set(ran["warnings"])) == len(ran["warnings"]), ran["warnings"]
    outputs = {
        name: xr.load_dataset(at / output["file"], decode_times=TIMES)[name]
        if output["kind"] == "array"
        else xr.DataArray(np.float64(output["value"]))
        for name, output in ran["outputs"].items()
    }
    return outputs, "\n".join(ran["warnings"])


def refused(words, *args):
    error = dunlin(LAPTOP, "run", *args)["error"]
    assert error and words in error, (args, error)


def same(got, want, what, rtol=1e-9, atol=1e-10):
    assert got.dims == want.dims, (what, got.dims, want.dims)
    for dim in want.indexes:
        assert list(got[dim].values) == list(want[dim].values), (what, dim, got[dim].values)
    np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, err_msg=str(what))


def times(start, periods, freq, calendar="standard"):
    return xr.date_range(start, periods=periods, freq=freq, calendar=calendar, use_cftime=True)


def field(rng, time, missing=0.0, members=0):
    coords = {"member": np.arange(members)} if members else {}
    coords |= {"time": time, "lat": np.linspace(-90, 80, 5), "lon": np.arange(9) * 40.0}
    values = 280 + 10 * rng.normal(size=[len(labels) for labels in coords.values()])
    values[rng.random(values.shape) < missing] = np.nan
    data = xr.DataArray(values, coords, list(coords), name="x", attrs={"units": "K"})
    data.lat.attrs["units"], data.lon.attrs["units"] = "degrees_north", "degrees_east"
    return data


def cut(rng, data, dims):
    """Each slab along one dimension is divided anew along the next, so the cut is ragged."""
    if not dims:
        return [data]
    size = data.sizes[dims[0]]
    edges = sorted({0, size, *rng.integers(0, size, 3)})
    slabs = [data.isel({dims[0]: slice(*ends)}) for ends in itertools.pairwise(edges)]
    return [piece for slab in slabs for piece in cut(rng, slab, dims[1:])]


def save(name, pieces, folders=(LAPTOP,)):
    """Deals the pieces out, and gives the argument that names them."""
    for folder in folders:
        shutil.rmtree(folder / name, ignore_errors=True)
    for number, piece in enumerate(pieces):
        folder = folders[number % len(folders)] / name
        folder.mkdir(exist_ok=True)
        piece.to_netcdf(folder / f"{number}.nc")
    if folders[0] == LAPTOP:
        return f"{name}/*.nc"
    for site in folders[: len(pieces)]:
        owner = [name, "--contributors", "federation"] if site == folders[0] else [f"oxford/{name}"]
        said = dunlin(site, "publish", owner[0], f"{name}/*.nc", *owner[1:], "--allow", "federation")
        assert "error" not in said, said
    return name


def keys(data, by):
    """Each time's label, and the labels in order."""
    year, month = data.time.dt.year.values, data.time.dt.month.values
    if by in ("season", "yearseason"):
        pairs = [(y + (m == 12) if by == "yearseason" else 0, m % 12 // 3) for y, m in zip(year, month, strict=True)]
        names = {pair: (f"{pair[0]}-" if by == "yearseason" else "") + SEASONS[pair[1]] for pair in sorted(pairs)}
        return np.array([names[pair] for pair in pairs]), list(names.values())
    if by in ("yearmonth", "day"):
        labels = np.array([t.replace(hour=0, day=t.day if by == "day" else 1) for t in data.time.values])
    else:
        labels = getattr(data.time.dt, by).values
    return labels, sorted(set(labels))


def grouped(data, by, over, statistic):
    """`statistic` takes a selection of times, and the dimensions to reduce."""
    if by is None:
        return statistic({}, over)
    if by == "member":
        parts = [statistic({by: [at]}, list({*over, by})) for at in range(data.sizes[by])]
        return xr.concat(parts, data[by])
    labels, order = keys(data, by)
    parts = [statistic({"time": labels == label}, list({*over, "time"})) for label in order]
    return xr.concat(parts, by).assign_coords({by: order})


def reference(name, data, weights, over):
    if weights is None:
        return getattr(data, name)(over)
    weights = weights.fillna(0)
    if name in ("min", "max"):
        return getattr(data.where(weights > 0), name)(over)
    weighted = data.weighted(weights.broadcast_like(data))
    return weighted.sum_of_weights(over).fillna(0) if name == "count" else getattr(weighted, name)(over)


def regression(data, x):
    def line(y):
        known = ~np.isnan(y)
        if known.sum() < 2:
            return (np.nan,) * 3
        fit = scipy.stats.linregress(x[known], y[known])
        return fit.slope, fit.intercept, fit.stderr if known.sum() > 2 else np.nan

    fits = xr.apply_ufunc(line, data, input_core_dims=[[data.dims[-1]]], output_core_dims=[[]] * 3, vectorize=True)
    return dict(zip(["slope", "intercept", "stderr"], fits, strict=True))


def one_cut(seed):
    rng = np.random.default_rng(seed)
    calendar = list(YEAR_DAYS)[seed % 5]
    freq, periods = [("MS", 41), ("17D", 60), ("258h", 90)][seed % 3]
    data = field(rng, times("1979-11-01", periods, freq, calendar), [0.1, 0, 0.7][seed % 3], members=2)
    other = (data.fillna(280) * 0.3 + field(rng, data.time.values, 0.1, members=2)).assign_attrs(units="Pa")
    dims = [["member", "time"], ["time", "lat"], ["lat", "time"], [], ["time"]][seed % 5]
    pieces = cut(rng, data, dims)
    if dims:
        data.loc[{dim: pieces[-1][dim] for dim in data.dims}] = pieces[-1][:] = np.nan
    if "time" in dims:
        pieces.append(pieces[0].isel(time=slice(0, 0)))
    area = field(rng, data.time.values, 0.2).isel(time=0, drop=True).assign_attrs(units="m2")
    full = abs(other - 360)
    folders = SITES if seed % 2 else [LAPTOP]
    at, source = folders[-1], "data=" + save(f"data{seed}", pieces, folders)
    second = "other=" + save(f"other{seed}", cut(rng, other, ["time"]), folders)
    weightings = [
        ("none", None),
        ("coslat", np.cos(np.deg2rad(data.lat))),
        (save(f"area{seed}", cut(rng, area.T.isel(lat=slice(None, None, -1)), ["lat"][: seed % 2]), folders), area),
        (save(f"full{seed}", cut(rng, full, ["time"]), folders), full),
    ]
    groupings = ["year", "month", "season", "yearseason", None, "yearmonth", "day", "dayofyear", "hour", "member", None]
    overs = [["time"], ["lat", "lon"], ["member", "lat"], ["time", "lat", "lon"], ["lon"]]
    turn = itertools.count(seed * 13)

    def compare(workflow, output, statistic, *args):
        number = next(turn)
        by, over, (word, weights) = groupings[number % 11], overs[rng.integers(5)], weightings[number % 4]
        args = (workflow, source, f"over={','.join(over)}", f"by={by or 'none'}", f"weights={word}", *args)

        def of_part(part, dims):
            cut_down = None if weights is None else weights.isel(part, missing_dims="ignore")
            return statistic(data.isel(part), other.isel(part), cut_down, dims)

        same(run(*args, at=at)[0][output], grouped(data, by, over, of_part), (seed, args))

    def covariance(x, y, weights, dims):
        both = x.notnull() & y.notnull()
        w = both * (1.0 if weights is None else weights.fillna(0))
        x, y = (z.where(both) - (z * w).sum(dims) / w.sum(dims) for z in (x, y))
        return (x * y * w).sum(dims) / w.sum(dims)

    def correlation(x, y, w, dims):
        x, y = x.where(y.notnull()), y.where(x.notnull())
        r = covariance(x, y, w, dims) / np.sqrt(covariance(x, x, w, dims) * covariance(y, y, w, dims))
        return r.where(reference("max", x, w, dims) > reference("min", x, w, dims))

    def histogram(x, _, w, dims):
        bins = [reference("count", x.where((x >= low) & (x < low + 10)), w, dims) for low in (260, 270, 280)]
        return xr.concat(bins, "bin").assign_coords(bin=[265, 275, 285]).transpose(..., "bin")

    for name in STATISTICS:
        compare(name, name, lambda x, _, w, dims, name=name: reference(name, x, w, dims))
    compare("covariance", "covariance", covariance, second, "ddof=0")
    compare("correlation", "correlation", correlation, second)
    compare("histogram", "histogram", histogram, "bins=3", "low=260", "high=290")
    for name, beyond, threshold in [("count_above", np.greater, "10 degC"), ("count_below", np.less, "283.15")]:

        def count(x, _, w, dims, beyond=beyond):
            return reference("count", x.where(beyond(x, 283.15)), w, dims)

        compare(name, "count", count, f"threshold={threshold}")

    same(
        run("climatology", source, at=at)[0]["climatology"],
        data.groupby("time.month").mean().transpose("month", ...),
        seed,
    )
    base = data.sel(time=slice("1980", "1981"))
    normals = base.groupby("time.month").mean().sel(month=data.time.dt.month) if seed % 3 else base.mean("time")
    anomaly = run("anomaly", source, "baseline=1980..1981", f"by={'month' if seed % 3 else 'none'}", at=at)[0]
    same(anomaly["anomaly"], data - normals, seed)
    epoch = times("1970-01-01", 1, "D", calendar)[0]
    decades = np.array([(t - epoch).total_seconds() / 864000 / YEAR_DAYS[calendar] for t in data.time.values])
    trend = run("trend", source, "per=decade", at=at)[0]
    assert [trend[name].units for name in ("slope", "intercept", "stderr")] == ["K decade-1", "K", "K decade-1"]
    for name, want in regression(data.transpose(..., "time"), decades).items():
        same(trend[name], want, (seed, name), rtol=1e-7)


def cuts():
    for seed in range(int(os.environ.get("SEEDS", "5"))):
        one_cut(seed)


def cautions():
    rng = np.random.default_rng(0)

    def said(time, *args, workflow="mean"):
        source = "data=" + save("series", [field(rng, time)])
        return "\n".join(dunlin(LAPTOP, "plan", workflow, source, *args)["warnings"])

    for calendar, (freq, steps) in zip(YEAR_DAYS, itertools.cycle([("D", 1), ("6h", 4), ("MS", 0)]), strict=False):
        time = times("1999-01-01", 1100 * steps or 40, freq, calendar)
        time = time[time.year <= 2001]
        assert [said(time, f"by={by}") for by in ("year", "month", "season")] == [""] * 3, calendar
        ends = said(time, "by=yearseason")
        assert "2 incomplete groups: 1999-DJF" in ends and "2002-DJF" in ends, ends
        gappy = time.delete(np.flatnonzero((time.year == 2000) & (time.month == 7))[0])
        for by, label in [("year", "2000"), ("month", "7"), ("season", "JJA")]:
            assert f"1 incomplete group: {label} (" in said(gappy, f"by={by}"), (calendar, by)
    assert said(times("1999-07-01", 5, "12MS"), "by=year") == ""
    assert said(times("1999-01-31", 30, "ME"), "by=month") == ""
    assert said(times("1999-12-01", 24, "MS"), "by=yearseason") == ""
    assert "1999-01-03 (2 of 4" in said(times("1999-01-01", 10, "6h"), "by=day")

    year = times("1999-01-01", 12, "MS")
    for workflow, args, warns in [
        ("mean", ["over=lat,lon"], True),
        ("std", ["over=lat"], True),
        ("mean", ["over=lat,lon", "weights=none"], False),
        ("mean", ["over=lat,lon", "weights=coslat"], False),
        ("mean", ["over=lon"], False),
        ("max", ["over=lat,lon"], False),
    ]:
        assert ("weights" in said(year, *args, workflow=workflow)) == warns, (workflow, args)
    assert said(year, "baseline=1999", workflow="anomaly") == ""
    assert "only part" in said(year, "baseline=1981..2010", workflow="anomaly")
    refused("nothing meets", "anomaly", "data=series/*.nc", "baseline=1961..1990")
    refused("no `yaer` to group by", "mean", "data=series/*.nc", "by=yaer")

    source = "data=" + save("series", cut(rng, field(rng, year[:7]), ["time"]))
    both = run("mean", source, "over=lat,lon", "by=year")[1]
    assert "1999 (7 of 12" in both and "weights=coslat" in both, both
    (LAPTOP / "speak.flow").write_text("""workflow speak(data: distributed, limit: number) {
        tops = map p in data { warn("hot", when: max(p) > 0); warn("cold", when: max(p) < 0); max(p) }
        top = tree a, b in tops { maximum(a, b) }
        require(top < limit, "too hot")
        return (top: top)
    }""")
    assert run("speak.flow", source, "limit=1000")[1] == "hot"
    refused("too hot", "speak.flow", source, "limit=0")


def particulars():
    rng = np.random.default_rng(1)
    data = field(rng, times("1980-01-01", 72, "MS", "noleap"), 0.1, members=3)
    source = "data=" + save("data", cut(rng, data, ["member", "time"]))
    coslat = np.cos(np.deg2rad(data.lat))

    (LAPTOP / "chain.flow").write_text("""workflow chain(data: distributed) {
        years = std.mean(data, "lat,lon", by: "year", weights: "coslat").mean
        winters = std.mean(data, by: "yearseason").mean
        return (
            slope: std.trend(years).slope,
            anomaly: std.anomaly(years, baseline: "1981..1983").anomaly,
            seasons: std.max(winters, by: "season").max,
            july: map p in data { where(date_part(p, "month") == 7, p, nan) },
        )
    }""")
    chain = run("chain.flow", source)[0]
    years = grouped(data, "year", ["lat", "lon"], lambda part, dims: data.isel(part).weighted(coslat).mean(dims))
    slope = regression(years.T, years.year.values)["slope"]
    same(chain["slope"], slope, "a trend of annual means")
    assert chain["slope"].units == "K year-1"
    same(chain["anomaly"], years - years.sel(year=slice(1981, 1983)).mean("year"), "their anomalies")
    winters = data.resample(time="QS-DEC").mean().groupby("time.season").max().sel(season=SEASONS)
    same(chain["seasons"], winters.transpose("season", ...), "the warmest of each season")
    same(chain["july"].transpose(*data.dims), data.where(data.time.dt.month == 7), "July")
    annual = run("mean", source, "over=lat,lon", "by=year", "weights=coslat")[0]["mean"]
    same(run("trend", "data=" + save("annual", [annual]))[0]["slope"], slope, "a later run")

    counts, edges = np.histogram(data.values[data.notnull()], 20)
    histogram = run("histogram", source, "weights=none")[0]["histogram"]
    assert list(histogram) == list(counts) and list(histogram.bin_low) == list(edges[:-1])
    index = data.mean(["member", "lat", "lon"])
    series = save("index", cut(rng, index, ["time"]))
    same(run("covariance", source, f"other={series}")[0]["covariance"], xr.cov(data, index, "time"), "an index")
    got = run("correlation", f"data={series}", source.replace("data=", "other="))[0]["correlation"]
    same(got, xr.corr(data, index, "time"), "an index first")
    same(
        run("std", source, "ddof=1", "by=month")[0]["std"],
        data.groupby("time.month").std(ddof=1).transpose("month", ...),
        "ddof",
    )
    refused("cannot be converted", "count_above", source, "threshold=30 m")

    # Far from zero, with one row in each piece, and weights whose latitudes are a little off.
    far = data.isel(member=0, drop=True) + 1e9
    rows = "data=" + save(
        "rows", [far.isel(lat=[at], time=part) for at in range(5) for part in (slice(9), slice(9, 72))]
    )
    same(
        run("trend", rows)[0]["stderr"],
        regression((far - 1e9).T, np.cumsum([0, *far.time.dt.days_in_month.values[:-1]]) / 365)["stderr"].T,
        "far",
    )
    weights = xr.DataArray([3, 0, np.nan, 1, 2], {"lat": far.lat + 0.01}, name="w")
    want = (far - 1e9).weighted(weights.fillna(0).assign_coords(lat=far.lat)).std(["time", "lat"])
    same(run("std", rows, "over=time,lat", "weights=" + save("w", [weights[::-1]]))[0]["std"], want, "nearly")
    refused("negative", "mean", rows, "over=lat", "weights=" + save("w", [weights - 1]))
    refused("do not fit", "mean", source, "over=lat", "weights=" + save("w", [weights[1:]]))

    curved = far.rename(lat="y", lon="x").drop_vars(["y", "x"]).rename("v") - 1e9
    curved = curved.assign_coords(lat=(("y", "x"), rng.uniform(-90, 90, (5, 9)), {"units": "degrees_north"}))
    curved = curved.assign_coords(region=(("y", "x"), rng.integers(1, 4, (5, 9))))
    curves = "data=" + save("curved", cut(rng, curved, ["time"]))
    want = curved.weighted(np.cos(np.deg2rad(curved.lat))).mean(["y", "x"])
    same(run("mean", curves, "over=y,x", "weights=coslat")[0]["mean"], want, "two-dimensional latitudes")
    same(
        run("max", curves, "over=y,x", "by=region")[0]["max"],
        curved.groupby("region").max().transpose("region", ...),
        "regions",
    )

    # A forecast, a step to a file, is dated by when it is valid.
    start = times("1999-12-31T12:00", 1, "D")[0]
    steps = [data[0, at].assign_coords(time=start, step=((), 6.0 * at, {"units": "hours"})) for at in range(4)]
    got = run("mean", "data=" + save("steps", [step.drop_vars("member") for step in steps]), "by=year")[0]["mean"]
    want = xr.concat([data[0, :2].mean("time"), data[0, 2:4].mean("time")], "year").assign_coords(year=[1999, 2000])
    same(got, want, "forecast steps")

    for units in ["kg m-2 s-1", "kg kg-1", "1e-3", "%", "degrees C", "(0 - 1)"]:
        odd = "data=" + save("odd", cut(rng, data.assign_attrs(units=units), ["time"]))
        assert run("trend", odd)[0]["intercept"].units == units, units


def tables():
    rng = np.random.default_rng(2)
    table = pd.DataFrame(
        {
            "station": rng.choice(["b", "a", "Zed", "c10", "c9", None], 200),
            "date": pd.Timestamp("1999-11-01") + pd.to_timedelta(rng.integers(0, 800, 200), "D"),
            "height": rng.choice([100, 2, 10, np.nan], 200),
            "temp": np.where(rng.random(200) < 0.2, np.nan, rng.normal(size=200)),
        }
    )
    (LAPTOP / "table").mkdir()
    for number, ends in enumerate(itertools.pairwise([0, 0, 3, 90, 200])):
        table[slice(*ends)].to_csv(LAPTOP / f"table/{number}.csv", index=False)
    keys = [table.station, table.height, table.date.dt.year.rename("year")] * 2
    for name, key in zip(STATISTICS, keys, strict=True):
        numbers = [column for column in ("height", "temp") if column != key.name]
        want = table.groupby(key)[numbers].agg(name, **({"ddof": 0} if name == "std" else {}))
        want = xr.DataArray(want.values, {key.name: want.index.to_numpy(), "column": numbers})
        same(run(name, "data=table/*.csv", f"by={key.name}")[0][name], want, (name, key.name))
    years = (table.date - pd.Timestamp("1970")).dt.days.values / 365.2425
    want = regression(xr.DataArray(table.temp.values), years)["slope"]
    same(run("trend", "data=table/*.csv")[0]["slope"].sel(column="temp"), want, "a table's trend")
    refused("column of dates", "trend", "data=table/*.csv#temp,height")


{"tables": tables, "cuts": cuts, "cautions": cautions, "particulars": particulars}[PART]()
