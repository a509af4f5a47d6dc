"""Files that use the corners of each format, written by the real libraries."""

import ctypes

import h5netcdf
import h5py
import netCDF4
import numpy as np
import xarray as xr

RNG = np.random.default_rng(0)
NAN = np.nan
CLASSIC_TYPES = ["i1", "i2", "i4", "f4", "f8"]
ALL_TYPES = [*CLASSIC_TYPES, "u1", "u2", "u4", "i8", "u8"]


def noise(shape, dtype):
    low = 0 if np.dtype(dtype).kind == "u" else -100
    return RNG.uniform(low, 100, shape).astype(dtype)


def create(path, fmt="NETCDF4", **dims):
    nc = netCDF4.Dataset(path, "w", format=fmt)
    for name, size in dims.items():
        nc.createDimension(name, size)
    return nc


def put(nc, name, dims, values, attrs=None, **options):
    var = nc.createVariable(name, values.dtype, dims, **options)
    var.set_auto_maskandscale(False)
    var.setncatts(attrs or {})
    var[tuple(slice(size) for size in values.shape)] = values


def classic(cases):
    for fmt in ("CLASSIC", "64BIT_OFFSET", "64BIT_DATA"):
        path = cases.scratch / f"{fmt}.nc"
        with create(path, f"NETCDF3_{fmt}", t=None, x=3) as nc:
            nc.history = "a long header " * 9000
            for dtype in ALL_TYPES if fmt == "64BIT_DATA" else CLASSIC_TYPES:
                put(nc, f"record_{dtype}", ("t", "x"), noise((5, 3), dtype))
                put(nc, f"fixed_{dtype}", ("x",), noise(3, dtype))
                nc.createVariable(f"unwritten_{dtype}", dtype, ())
        cases.every_variable(path)
    for records, width, names in [
        (0, 3, "ab"),
        (7, 3, "a"),
        (40000, 9, "ab"),
        (3, 40001, "ab"),
    ]:
        path = cases.scratch / f"records_{records}.nc"
        with create(path, "NETCDF3_CLASSIC", t=None, x=width) as nc:
            for name in names:
                put(nc, name, ("t", "x"), noise((records, width), "i2"))
        cases.every_variable(path)


def chunks(cases):
    path, dims, shape = cases.scratch / "chunks.nc", ("t", "y", "x"), (7, 50, 61)
    filters = [
        {},
        {"zlib": True},
        {"zlib": True, "shuffle": False},
        {"fletcher32": True},
    ]
    filters.append({"zlib": True, "fletcher32": True})
    with create(path, t=None, y=50, x=61) as nc:
        for dtype in ALL_TYPES:
            for number, options in enumerate(filters):
                endian, order = [("little", "<"), ("big", ">")][RNG.integers(2)]
                chunk = [RNG.choice([1, RNG.integers(2, size), size]) for size in shape]
                options = {"chunksizes": chunk, "endian": endian, **options}
                put(
                    nc,
                    f"{dtype}_{number}",
                    dims,
                    noise(shape, order + dtype),
                    **options,
                )
        put(nc, "contiguous", dims[1:], noise(shape[1:], ">f4"), endian="big")
        put(nc, "short", dims, noise((3, 50, 61), "f4"), chunksizes=(2, 50, 61))
        put(
            nc,
            "sparse",
            dims,
            noise((7, 9, 9), "i2"),
            chunksizes=(9, 8, 8),
            fill_value=-5,
        )
        nc.createVariable("no_chunks", "f4", dims)
        nc.createVariable("no_bytes", "i1", dims[1:], zlib=True)
        nc.createVariable("no_storage", "f8", dims[1:])
    cases.every_variable(path)
    with create(path := cases.scratch / "nofill.nc", t=None) as nc:
        put(nc, "long", ("t",), np.arange(5.0))
        put(nc, "short", ("t",), np.arange(2.0), fill_value=False, chunksizes=(4,))
        nc.createVariable("gap", "f8", ("t",), fill_value=False, chunksizes=(1,))[4] = 1
    cases.array(path, "short", [0, 1, NAN, NAN, NAN], ["t"])
    cases.array(path, "gap", [NAN, NAN, NAN, NAN, 1], ["t"])


def chunk_indexes(cases):
    """Each of HDF5's indexes, a compact layout, and a chunk that skipped a filter."""
    values = noise((9, 11), "f4")
    packed = {"compression": "gzip", "shuffle": True}
    kinds = {
        "single": {"chunks": (9, 11)},
        "fixed": {},
        "roomy": {"maxshape": (20, 30)},
    }
    kinds |= {"rows": {"maxshape": (None, 30)}, "columns": {"maxshape": (9, None)}}
    kinds |= {"both": {"maxshape": (None, None)}}
    for libver in ("earliest", "latest"):
        path = cases.scratch / f"{libver}.nc"
        with h5py.File(path, "w", libver=libver) as f:
            for name, options in kinds.items():
                options = {"data": values, "chunks": (4, 3), **options}
                f.create_dataset(name, **options)
                f.create_dataset(f"{name}_packed", **options, **packed)
            compact, early = (h5py.h5p.create(h5py.h5p.DATASET_CREATE) for _ in "ab")
            compact.set_layout(h5py.h5d.COMPACT)
            f.create_dataset("compact", data=values, dcpl=compact)
            early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            f.create_dataset("implicit", data=values, chunks=(4, 3), maxshape=(20, 30), dcpl=early)
            masked = f.create_dataset("masked", data=values, chunks=(4, 3), **packed)
            masked.id.write_direct_chunk((4, 3), values[4:8, 3:6].tobytes(), filter_mask=3)
            f.create_dataset("lzf", data=values, compression="lzf")
            names = list(f)
            for axis, dim in enumerate("yx"):
                f.create_dataset(dim, data=np.arange(values.shape[axis])).make_scale(dim)
                for name in names:
                    f[name].dims[axis].attach_scale(f[dim])
            f["plain"] = values
        for name in set(names) - {"lzf"}:
            cases.array(path, name, values, ["y", "x"])
        cases.add(path, "lzf", refusal="filter lzf")
        cases.add(path, "plain", refusal="plain HDF5")


def plugins(cases):
    values = np.arange(6000, dtype="f4").reshape(60, 100) // 7
    for name in ("zstd", "bzip2", "blosc_lz", "blosc_lz4", "blosc_zlib", "blosc_zstd"):
        with create(path := cases.scratch / f"small_{name}.nc", y=60, x=100) as nc:
            put(nc, "tas", ("y", "x"), values, compression=name, chunksizes=(32, 100))
        with h5py.File(path) as f:
            assert f["tas"].id.get_storage_size() < values.nbytes / 2
        cases.every_variable(path)


def hdf5_options(cases):
    """A user block, and chunks at the edges that skip the filters."""
    values = noise((9, 11), "f4")
    # h5py does not wrap this call, but its modules link to the library that has it.
    set_options = ctypes.CDLL(h5py.h5p.__file__).H5Pset_chunk_opts
    with h5py.File(path := cases.scratch / "options.nc", "w", userblock_size=1024) as f:
        f["contiguous"] = values
        for name in ("shuffled", "deflated"):
            for flag in (0, 2):
                plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
                plist.set_chunk((4, 3))
                assert set_options(ctypes.c_int64(plist.id), flag) == 0
                plist.set_shuffle() if name == "shuffled" else plist.set_deflate(1)
                space = h5py.h5s.create_simple(values.shape)
                h5py.h5d.create(f.id, f"{name}{flag}".encode(), h5py.h5t.IEEE_F32LE, space, plist)
                f[f"{name}{flag}"][...] = values
        assert f["deflated2"].id.get_chunk_info_by_coord((8, 9)).size == 48
        names = list(f)
        for axis, dim in enumerate("yx"):
            f.create_dataset(dim, data=np.arange(values.shape[axis])).make_scale(dim)
            for name in names:
                f[name].dims[axis].attach_scale(f[dim])
    with path.open("r+b") as file:
        file.write(b"a note, in text\n" * 64)
    for name in names:
        cases.array(path, name, values, ["y", "x"])


def marks(cases):
    f4, i2, big = np.float32, np.int16, 2**62
    packed = {"scale_factor": 0.5, "add_offset": 300.0}
    signless = {"_Unsigned": "true"}
    table = {
        "wide_mark": ("f4", [1e20, 1], {"missing_value": 1e20}, [NAN, 1]),
        "narrow_mark": (
            "f8",
            [1e20, f4(1e20)],
            {"missing_value": f4(1e20)},
            [NAN, NAN],
        ),
        "text_mark": ("f4", [-999, 1], {"missing_value": "-999."}, [NAN, 1]),
        "unfit": (
            "i2",
            [0, 32767],
            {"missing_value": [1e20, 0.5, NAN, 65536]},
            [0, 32767],
        ),
        "many": ("i4", [4, 5], {"missing_value": [1, 2, 3, 4]}, [NAN, 5]),
        "exact": ("i8", [big, big + 1], {"missing_value": big + 1}, [big, NAN]),
        "byte": ("i1", [-127, -1], {"missing_value": i2(255)}, [-127, -1]),
        "unsigned": (
            "i2",
            [-32767, -1],
            {**signless, "missing_value": i2(-1)},
            [32769, NAN],
        ),
        "unsigned_max": (
            "i1",
            [-2, -3],
            {**signless, "valid_max": np.int8(-3)},
            [NAN, 253],
        ),
        "range": ("i2", [4, 9], {**packed, "valid_range": i2([0, 8])}, [302, NAN]),
        "unsigned_range": ("i1", [-56, -1], {"valid_range": i2([0, 254])}, [200, NAN]),
        "unpacked_mark": ("i2", [-9999, 10], {"scale_factor": 0.1, "missing_value": f4(-999.9)}, [NAN, 1]),
        "backwards": ("f4", [1, 2], {"valid_range": f4([5, 0])}, "no value valid"),
        "fraction": ("i2", [0, 1], {"valid_min": 0.5, "valid_max": 1e9}, [NAN, 1]),
        "rounded": ("f4", [0.1, 0.2], {"valid_max": 0.1}, [f4(0.1), NAN]),
        "odd_text": (
            "f4",
            [1, 2],
            {"units": b"\xb0C", "comment": "", "none": f4([])},
            [1, 2],
        ),
        "unclear": (
            "i2",
            [4, 9],
            {**packed, "valid_range": f4([150, 400])},
            "unpacked",
        ),
        "bad_scale": ("i2", [4, 9], {"scale_factor": "half"}, "not a number"),
        "huge": ("i8", [2**53 + 1, 1], {}, "2^53"),
    }
    for fmt in ("NETCDF4", "NETCDF3_64BIT_DATA"):
        with create(path := cases.scratch / f"marks_{fmt}.nc", fmt, x=2) as nc:
            for name, (dtype, stored, attrs, expected) in table.items():
                put(nc, name, ("x",), np.array(stored, dtype), attrs)
                if isinstance(expected, str):
                    cases.add(path, name, as_set=True, refusal=expected)
                else:
                    cases.array(path, name, expected, ["x"])
        cases.array(path, "range", [302], as_set=True)


def times(cases):
    calendars = [
        "standard",
        "proleptic_gregorian",
        "julian",
        "365_day",
        "366_day",
        "360_day",
    ]
    units = [
        "days since 1500-02-28 06:00:00",
        "hours since 1-1-1",
        "seconds since 2000-1-1 0:0:0 +05:30",
    ]
    with create(path := cases.scratch / "times.nc") as nc:
        for calendar in calendars:
            for number, unit in enumerate(units):
                name = f"t{number}_{calendar}"
                nc.createDimension(name, 200)
                counts = RNG.integers(0, 2_000_000, 200) / 4
                put(nc, name, (name,), counts, {"units": unit, "calendar": calendar})
    cases.every_variable(path)


def labelled(cases):
    ds = xr.Dataset(
        {
            "tas": (
                ("time", "site"),
                noise((3, 2), "f4"),
                {"note": "", "grid_mapping": "crs"},
            ),
            "crs": 0,
        },
        {
            "time": xr.date_range("2001-01-01", periods=3, freq="7h"),
            "site": ["Oslo", "Tromsø"],
        },
    ).assign_coords(height=2.0, code=("site", np.array([b"ab", b"c"])), model="m1")
    for engine, fmt in [
        ("netcdf4", "NETCDF4"),
        ("h5netcdf", "NETCDF4"),
        ("netcdf4", "NETCDF3_CLASSIC"),
    ]:
        path = cases.scratch / f"small_{engine if fmt == 'NETCDF4' else 'classic'}.nc"
        encoding = {"tas": {"zlib": True} if fmt == "NETCDF4" else {}}
        ds.to_netcdf(path, engine=engine, format=fmt, unlimited_dims=["time"], encoding=encoding)
        cases.every_variable(path)
        cases.array(path, "", ds.tas, ds.tas.dims)
        cases.add(path, "site", refusal="--as set")

    with create(path := cases.scratch / "names.nc", x=2, y=3, old=2) as nc:
        put(nc, "x", ("y",), noise(3, "f4"))
        put(nc, "y", ("y", "x"), noise((3, 2), "f4"))
        put(nc, "old", ("old",), noise(2, "f4"))
        put(
            nc,
            "v",
            ("y", "x", "old"),
            noise((3, 2, 2), "f4"),
            {"coordinates": "absent"},
        )
        put(nc.createGroup("a/b"), "w", ("old",), np.array([1.0, 2.0]))
    with netCDF4.Dataset(path, "a") as nc:
        nc.renameDimension("old", "new")
        nc.renameVariable("old", "new")
    with netCDF4.Dataset(path) as nc:
        coords = [["new", nc["new"][:].tolist()]]
    cases.every_variable(path)
    cases.array(path, "a/b/w", [1, 2], ["new"], coords=coords)
    cases.add(path, "", refusal="x, v, a/...")
    cases.add(path, "c/w", refusal="no group `c`")

    with h5netcdf.File(path := cases.scratch / "grown.nc", "w") as nc:
        nc.dimensions = {"t": None}
        var = nc.create_variable("v", ("t",), "f4", fillvalue=-1, chunks=(2,))
        nc.resize_dimension("t", 5)
        var[:1] = 3
        nc.create_variable("zeros", ("t",), "f4", chunks=(2,))[:1] = 3
    cases.array(path, "zeros", [3, 0, 0, 0, 0], ["t"])
    cases.array(path, "v", [3, NAN, NAN, NAN, NAN], ["t"])


def npy(cases):
    def save(values, version=None):
        path = cases.scratch / f"{len(cases.all)}.npy"
        with path.open("wb") as file:
            np.lib.format.write_array(file, values, version)
        return path

    arrays = [noise((3, 4), order + dtype) for dtype in [*ALL_TYPES, "f2"] for order in "<>"]
    arrays += [
        noise(5, "f4") > 0,
        np.array(2.5),
        np.zeros((0, 3)),
        np.arange(2**16, dtype="u2").view("f2"),
    ]
    arrays += [np.asfortranarray(noise(shape, "f4")) for shape in [(3, 4, 5), (40000, 2), (90, 30, 40)]]
    for number, values in enumerate(arrays):
        cases.array(save(values, (number % 3 + 1, 0)), "", values)
    cases.add(save(np.array(["é", "abc", "é"])), "", as_set=True, texts=["é", "abc"])
    cases.add(save(np.array([b"a", b""])), "", as_set=True, texts=["a"])
    for dtype, words in [("O", "objects"), ("c8", "complex"), ("f4,i4", "structured")]:
        cases.add(save(np.zeros(2, dtype)), "", refusal=words)


def make(cases):
    for family in (classic, chunks, chunk_indexes, plugins, hdf5_options, marks, times, labelled, npy):
        family(cases)
