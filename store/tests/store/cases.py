"""Expectations for python.rs, from netCDF4's stored values and cftime's dates."""

import cftime
import netCDF4
import numpy as np


def unpack(var):
    """Mask on the stored values, then scale in float64."""
    var.set_auto_maskandscale(False)
    raw, attrs = np.asarray(var[...]), var.__dict__
    raw = raw.astype(raw.dtype.newbyteorder("="))
    unsigned = attrs.get("_Unsigned") == "true"

    def stored(value):
        value = np.asarray(value).astype(raw.dtype)
        return value.view(f"u{raw.itemsize}") if unsigned else value

    marks = [attrs[key] for key in ("_FillValue", "missing_value") if key in attrs]
    if "_FillValue" not in attrs and raw.itemsize > 1 and not unsigned:
        marks.append(netCDF4.default_fillvals[raw.dtype.str[1:]])
    data = stored(raw)
    missing = np.zeros(raw.shape, bool)
    for mark in marks:
        missing |= np.isin(data, stored(mark))
    ends = attrs.get("valid_min"), attrs.get("valid_max")
    low, high = attrs.get("valid_range", ends)
    if low is not None:
        missing |= data < stored(low)
    if high is not None:
        missing |= data > stored(high)
    scale, offset = attrs.get("scale_factor", 1), attrs.get("add_offset", 0)
    return np.where(missing, np.nan, data.astype("f8") * float(scale) + float(offset))


def show(date):
    text = date.isoformat().removesuffix("T00:00:00")
    return text.rstrip("0") if "." in text else text


def labels(var):
    if var.dtype is str:
        return np.ravel(var[...]).tolist()
    if var.dtype.kind == "S":
        var.set_auto_chartostring(False)
        return netCDF4.chartostring(var[...], "utf-8").ravel().tolist()
    numbers = unpack(var).ravel()
    if " since " in getattr(var, "units", ""):
        calendar = getattr(var, "calendar", "standard")
        return [show(date) for date in cftime.num2date(numbers, var.units, calendar)]
    return [None if np.isnan(number) else number for number in numbers.tolist()]


def coordinates(nc, var):
    for name in dict.fromkeys([*var.dimensions, *getattr(var, "coordinates", "").split()]):
        if name in nc.variables:
            is_char = nc[name].dtype == "S1"
            dims = nc[name].dimensions[:-1] if is_char else nc[name].dimensions
            is_own_or_named = dims == (name,) or name not in var.dimensions
            if set(dims) <= set(var.dimensions) and is_own_or_named:
                yield name, labels(nc[name])


class Cases:
    def __init__(self, scratch):
        self.scratch, self.all = scratch, []

    def add(self, path, name, **expected):
        pattern = f"{path.name}#{name}"
        self.all.append({"folder": str(path.parent), "pattern": pattern, **expected})

    def array(self, path, name, values, dims=None, **more):
        values = np.asarray(values, "<f8")
        file = self.scratch / f"{len(self.all)}.f64"
        file.write_bytes(values.tobytes())
        dims = dims or [f"dim_{axis}" for axis in range(values.ndim)]
        self.add(path, name, values=str(file), dims=dims, **more)

    def every_variable(self, path):
        with netCDF4.Dataset(path) as nc:
            for name, var in nc.variables.items():
                if var.dtype is str or var.dtype.kind == "S":
                    texts = [text for text in labels(var) if text]
                    self.add(path, name, as_set=True, texts=texts)
                else:
                    coords = list(coordinates(nc, var))
                    self.array(path, name, unpack(var), var.dimensions, coords=coords)
