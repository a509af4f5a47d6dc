"""Run the cookbook's recipes for xarray and CDO, and compare their answers with Dunlin's.

Usage: cookbook.py RECIPES.json, in the folder with all the sites' files.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import xarray as xr

names = {}
compared = {"xarray": 0, "cdo": 0}


def load(path):
    dataset = xr.load_dataset(path, decode_times=False)
    return dataset[path.stem] if path.stem in dataset else max(dataset.data_vars.values(), key=lambda x: x.ndim)


for recipe in json.loads(Path(sys.argv[1]).read_text()):
    before = dict(names)
    exec(recipe["python"], names)
    cdo = subprocess.run(["bash", "-ec", recipe["cdo"]], capture_output=True, text=True)
    assert cdo.returncode == 0, cdo.stderr
    outputs = [path for path in Path(recipe["out"]).glob("*.nc") if names.get(path.stem) is not before.get(path.stem)]
    assert outputs or not recipe["dunlin"], recipe["title"]
    for path in outputs:
        ours, theirs, what = load(path), names[path.stem], f"{recipe['title']}: {path.stem}"
        np.testing.assert_allclose(ours.transpose(*theirs.dims), theirs, rtol=1e-9, atol=1e-10, err_msg=what)
        compared["xarray"] += 1
        if recipe["cdo"]:
            first = ours.isel(member=0, missing_dims="ignore").transpose(..., "lat", "lon", missing_dims="ignore")
            present = first.values[np.isfinite(first.values)]
            np.testing.assert_allclose(
                present, load(Path(path.name)).values.ravel(), rtol=1e-5, atol=1e-7, err_msg=what
            )
            compared["cdo"] += 1
print(json.dumps(compared))
