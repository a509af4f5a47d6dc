"""Open each output that Dunlin wrote, and compare it whole with xarray's own answer."""

import json
import sys
from pathlib import Path

import numpy as np
import xarray as xr

TIMES = xr.coders.CFDatetimeCoder(use_cftime=True)

for comparison in json.loads(Path(sys.argv[1]).read_text()):
    case = comparison["case"]
    name, along, analysis = case["name"], case["along"], case["analysis"]
    parts = [xr.open_dataset(file, decode_times=TIMES)[case["variable"]] for file in comparison["files"]]
    whole = xr.concat(parts, along, join="exact", coords="minimal", compat="override")
    want = getattr(whole.astype("f8"), analysis)(along)

    written = xr.open_dataset(comparison["output"], decode_times=TIMES)
    got = written[analysis]
    assert got.dims == want.dims, name
    np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12, err_msg=name)
    for key, coord in want.coords.items():
        if coord.ndim > 0:
            np.testing.assert_array_equal(got[key], coord, err_msg=f"{name}: {key}")
            assert got[key].attrs.get("units") == coord.attrs.get("units"), f"{name}: {key}"
    assert got.attrs.get("units") == (None if analysis == "count" else whole.attrs["units"]), name
    assert f"dunlin run {analysis}" in written.attrs["history"], name
