"""Zarr stores as xarray and zarr-python write them, and what those read back."""

import json
import shutil
import warnings

import numcodecs
import numpy as np
import xarray as xr
import zarr
from awkward import ALL_TYPES, NAN, RNG, create, noise, put
from cases import show
from zarr import codecs

warnings.simplefilter("ignore")


def labels(coord):
    values = coord.values.ravel()
    if values.dtype.kind == "M":
        values = values.astype("M8[us]")
    elif values.dtype.kind in "iuf":
        values = values.astype("f8")
    elif values.dtype.kind == "S":
        values = values.astype("U")
    return [show(value) if hasattr(value, "isoformat") else value for value in values.tolist()]


def like_xarray(cases, path, group=""):
    ds = xr.open_zarr(path, group=group or None, chunks=None)
    for name, var in ds.data_vars.items():
        names = [dim for dim in var.dims if dim in ds.coords] + var.encoding.get("coordinates", "").split()
        coords = [[coord, labels(ds[coord])] for coord in names]
        cases.array(path, f"{group}/{name}", var, list(var.dims), coords=coords)


def dataset():
    tas = noise((5, 3), "f8").round(1)
    tas[1, 1] = tas[4] = NAN
    dims = ("time", "site")
    ds = xr.Dataset(
        {name: (dims, tas) for name in ("tas", "marked", "packed")}
        | {"count": (dims, np.eye(5, 3, dtype="u2") * 65535)},
        {"time": xr.date_range("2001-01-01", periods=5, freq="7h"), "site": np.array(["Oslo", "Tromsø", ""], object)},
    ).assign_coords(height=0.0, code=("site", ["é", "bc", "d"]), tag=("site", np.array([b"ab", b"c", b"d"])))
    ds.tas.attrs["actual_range"] = [NAN, np.inf]
    ds.tas.attrs["comment"] = 'a "NaN" \\'
    encoding = {
        "tas": {"chunks": (2, 2)},
        "marked": {"_FillValue": -999.0, "chunks": (2, 3)},
        "packed": {"dtype": "i2", "scale_factor": 0.125, "add_offset": 3.0, "_FillValue": -32767},
    }
    return ds, encoding


def small(cases):
    ds, encoding = dataset()
    for name, version, more in [("two", 2, {}), ("three", 3, {}), ("sharded", 3, {"shards": (4, 4)})]:
        options = {"zarr_format": version, "consolidated": name != "three"}
        ds.to_zarr(cases.scratch / f"{name}.zarr", encoding=encoding | {"tas": encoding["tas"] | more}, **options)
    for name, shuffle in [("blosclz", 1), ("lz4", 2), ("zstd", 0)]:
        blosc = numcodecs.Blosc(name, shuffle=shuffle)
        path = cases.scratch / f"{name}.zarr"
        group = zarr.create_group(path, zarr_format=2)
        group.create_array("tas", data=np.arange(4000, dtype="f4") // 9, chunks=(2000,), compressors=blosc)


def from_xarray(cases):
    ds, encoding = dataset()
    for version in (2, 3):
        for consolidated in (True, False):
            path = cases.scratch / f"xarray_{version}_{consolidated}.zarr"
            options = {"zarr_format": version, "consolidated": consolidated}
            ds.to_zarr(path, encoding=encoding, **options)
            later = ds.assign_coords(time=ds.time + np.timedelta64(35, "h"))
            later.to_zarr(path, append_dim="time", **options)
            ds[["tas"]].convert_calendar("noleap").to_zarr(path, group="a/b", mode="a", **options)
            like_xarray(cases, path)
            like_xarray(cases, path, "a/b")
            cases.add(path, "site", as_set=True, texts=["Oslo", "Tromsø"])
            cases.add(path, "", refusal="count, marked, packed, tas, a/...")
            cases.add(path / "tas", "", refusal="name the group")
            shutil.copytree(path, partial := path.with_suffix(".partial"))
            shutil.rmtree(partial / "time") if consolidated else next((partial / "time").glob("*zarr*")).unlink()
            cases.add(partial, "tas", refusal="which is absent" if consolidated else "lost its metadata")
        zarr.open_array(path / "time").resize((12,))
        shutil.copytree(path, growing := path.with_suffix(".growing"))
        zarr.open_array(path / "time").resize((10,))
        cases.add(growing, "tas", refusal="differ in length")


def bare(cases, values, refusal=None, **options):
    path = cases.scratch / f"{len(cases.all)}.zarr"
    array = zarr.create_array(path, shape=values.shape, dtype=values.dtype, **options)
    array[...] = values
    cases.array(path, "", array[...], **({"refusal": refusal} if refusal else {}))
    return path


def encodings(cases):
    shape = (7, 24, 61)
    ramp = (np.arange(np.prod(shape)) % 3001 // 5).reshape(shape)
    for name in ("blosclz", "lz4", "lz4hc", "zlib", "zstd"):
        for shuffle in (0, 1, 2):
            dtype = RNG.choice(["u1", "i2", ">f4", "f8"])
            blosc = numcodecs.Blosc(name, shuffle=shuffle, blocksize=int(RNG.choice([0, 1000, 4096])))
            for values, chunks in [(ramp, shape), (noise(shape, "u1"), (3, 23, 61))]:
                bare(cases, values.astype(dtype), zarr_format=2, chunks=chunks, compressors=blosc)
    distant = np.tile(np.append(noise(300, "u1"), np.zeros(9000, "u1")), 9)
    bare(cases, distant, zarr_format=2, compressors=numcodecs.Blosc("blosclz", 9, 0))
    for compressor in [None, *(numcodecs.get_codec({"id": name}) for name in ("zlib", "gzip", "zstd", "bz2", "lz4"))]:
        for filters in [
            [],
            [numcodecs.Delta("i4"), numcodecs.Shuffle(4)],
            [numcodecs.Shuffle(2), numcodecs.Fletcher32()],
        ]:
            keys = {"name": "v2", "separator": str(RNG.choice([".", "/"]))}
            options = {"order": str(RNG.choice(["C", "F"])), "chunk_key_encoding": keys, "filters": filters}
            bare(cases, noise(shape, "i4"), zarr_format=2, chunks=(4, 24, 50), compressors=compressor, **options)
    compressors = [
        [],
        [codecs.ZstdCodec(checksum=True)],
        [codecs.GzipCodec(), codecs.Crc32cCodec()],
        [codecs.BloscCodec()],
    ]
    for number, dtype in enumerate([*ALL_TYPES, "f2", "?"] * 2):
        chunks = tuple(int(RNG.integers(size // 3, size + 3)) for size in shape)
        shards = {"shape": tuple(2 * size for size in chunks), "index_location": str(RNG.choice(["start", "end"]))}
        bare(
            cases,
            noise(shape, dtype),
            chunks=chunks,
            shards=shards if number % 2 else None,
            filters=[codecs.TransposeCodec(order=RNG.permutation(3).tolist())],
            serializer=codecs.BytesCodec(endian=str(RNG.choice(["little", "big"]))),
            compressors=compressors[RNG.integers(4)],
            chunk_key_encoding={"name": str(RNG.choice(["default", "v2"])), "separator": str(RNG.choice([".", "/"]))},
        )
    for version in (2, 3):
        for values in (np.array(2.5), np.zeros((0, 3))):
            bare(cases, values, zarr_format=version)
        cases.add(bare(cases, np.ones(2), zarr_format=version), "tas", refusal="no variable")
    values = noise(9, "f8")
    bare(cases, values, zarr_format=2, filters=[numcodecs.BitRound(5), numcodecs.Quantize(1, "f8")])
    bare(cases, values, compressors=[codecs.numcodecs.Zlib(level=1)])
    bare(cases, values, "codec lzma", zarr_format=2, compressors=numcodecs.LZMA())
    bare(
        cases, values, "codec fixedscaleoffset", zarr_format=2, filters=[numcodecs.FixedScaleOffset(0, 10, "f8", "i2")]
    )
    zarr.create_array(path := cases.scratch / "complex.zarr", data=np.ones(2, "c8"))
    cases.add(path, "", refusal="complex")


def fills(cases):
    """The last chunk is absent."""
    named, absent = {"_ARRAY_DIMENSIONS": ["x"]}, "1 of its 2 chunks are absent"
    for name, version, fill, attrs, expected, said in [
        ("mark", 2, -9, named, [0, NAN, NAN, NAN], [absent]),
        ("zero", 2, 0, named, [NAN, -9, NAN, NAN], [absent, "zeros are missing"]),
        ("null", 2, None, named, [0, -9, 0, 0], [absent]),
        ("bare", 2, 0, {}, [0, -9, 0, 0], [absent]),
        ("data", 3, -9, named, [0, -9, -9, -9], [absent, "counts as data"]),
        ("both", 3, -9, {**named, "missing_value": -9}, [0, NAN, NAN, NAN], [absent]),
    ]:
        path = cases.scratch / f"{name}.zarr"
        zarr.create_array(
            path, shape=(4,), chunks=(2,), dtype="i2", fill_value=fill, attributes=attrs, zarr_format=version
        )[:2] = [0, -9]
        cases.array(path, "", expected, ["x"] if attrs else None, warnings=said)
    for version in (2, 3):
        group = zarr.create_group(path := cases.scratch / f"dates_{version}.zarr", zarr_format=version)
        dates = np.array(["1969-12-31T06", "2001-02-03"], "M8[ns]")
        for name, values in [("x", dates), ("v", np.array([1.0, 2.0]))]:
            group.create_array(name, data=values, attributes=named, fill_value=None)
        shutil.copytree(path, whole := path.with_suffix(".whole"))
        cases.array(whole, "", [1, 2], ["x"], warnings=[], coords=[["x", ["1969-12-31T06:00:00", "2001-02-03"]]])
        (path / "x" / ("0" if version == 2 else "c/0")).unlink()
        cases.array(path, "", [1, 2], ["x"], warnings=["coordinate `x`: 1 of its 1 chunks are absent"])
    keys = {"name": "v2", "separator": "/"}
    shutil.copytree(
        bare(cases, np.ones((2, 2)), zarr_format=2, chunk_key_encoding=keys), path := cases.scratch / "nested.zarr"
    )
    document = json.loads((path / ".zarray").read_text())
    for change, words in [({"dimension_separator": "."}, "not named as"), ({"shape": [10**7] * 2}, "over the limit")]:
        shutil.copytree(path, changed := cases.scratch / f"{len(cases.all)}.zarr")
        (changed / ".zarray").write_text(json.dumps(document | change))
        cases.add(changed, "", refusal=words)


def large(cases):
    """Chunks that are read in slabs: at once, as a stream, held, and as a stream for each byte."""
    values = (np.arange(3 * 700 * 1100, dtype="f8") % 1013).reshape(3, 700, 1100)
    cases.array(path := cases.scratch / "large.zarr", "plain", values)
    expected, group = cases.all.pop(), zarr.create_group(path, zarr_format=2)
    for name, chunks, options in [
        ("plain", (3, 700, 1100), {"compressors": None}),
        ("zstd", (4, 600, 1100), {"compressors": numcodecs.Zstd(1)}),
        ("fortran", (3, 700, 1100), {"compressors": numcodecs.GZip(1), "order": "F"}),
        ("blosc", (2, 701, 1600), {"compressors": numcodecs.Blosc("zstd", 1, 0)}),
        ("lz4", (3, 700, 1100), {"compressors": numcodecs.LZ4()}),
        ("held", (3, 700, 1100), {"compressors": numcodecs.Zstd(1), "filters": [numcodecs.Shuffle(8)]}),
        ("planes", (11, 700, 1100), {"compressors": numcodecs.Zstd(1), "filters": [numcodecs.Shuffle(8)]}),
    ]:
        group.create_array(name, data=values, chunks=chunks, **options)
        cases.add(path, name, values=expected["values"], dims=expected["dims"])
    with create(path := cases.scratch / "large.nc", dim_0=3, dim_1=700, dim_2=1100) as nc:
        put(nc, "v", expected["dims"], values.astype("f4"), chunksizes=values.shape, zlib=True, complevel=1)
    cases.add(path, "v", values=expected["values"], dims=expected["dims"])


def make(cases):
    for family in (from_xarray, encodings, fills):
        family(cases)
