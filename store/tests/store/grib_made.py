"""GRIB files of every kind, written by ecCodes. Each public function is a task of grib.py."""

import itertools
import random
from pathlib import Path

import eccodes as ec
import numpy as np

ROWS, COLUMNS = 9, 14
NOISE = np.random.default_rng(1)


def corners(north, west, south, east):
    return {
        "latitudeOfFirstGridPointInDegrees": north,
        "longitudeOfFirstGridPointInDegrees": west,
        "latitudeOfLastGridPointInDegrees": south,
        "longitudeOfLastGridPointInDegrees": east,
    }


def area(north=60, west=0, south=44, east=26, rows=ROWS, columns=COLUMNS):
    steps = {"iDirectionIncrementInDegrees": 2, "jDirectionIncrementInDegrees": 2}
    return {"Ni": columns, "Nj": rows, **corners(north, west, south, east), **steps}


def message(edition=2, values=None, sample="regular_ll_pl", grid=None, packing=None, **keys):
    handle = ec.codes_grib_new_from_samples(f"{sample}_grib{edition}")
    ec.codes_set(handle, "paramId", 130)
    for key, value in {**(area() if grid is None else grid), "bitsPerValue": 16, **keys}.items():
        (ec.codes_set_array if isinstance(value, list) else ec.codes_set)(handle, key, value)
    if not isinstance(values, np.ndarray):
        reduced = ec.codes_get(handle, "gridType").startswith("reduced")
        size = (
            ec.codes_get_array(handle, "pl").sum()
            if reduced
            else ec.codes_get(handle, "Ni") * ec.codes_get(handle, "Nj")
        )
        values = NOISE.normal(0, 1, values or size).cumsum()
    ec.codes_set_values(handle, np.nan_to_num(values, nan=9999))
    # A packing can be chosen only once there are values of the grid's size.
    if packing:
        ec.codes_set_key_vals(handle, packing | {key: keys[key] for key in keys if key == "bitsPerValue"})
        ec.codes_set_values(handle, np.nan_to_num(values, nan=9999))
    return ec.codes_get_message(handle)


def sections(message):
    found, at = {}, 16
    while at + 4 < len(message):
        length = int.from_bytes(message[at : at + 4])
        found[message[at + 4]] = message[at : at + length]
        at += length
    return found


def framed(*sections):
    body = b"".join(sections)
    return b"GRIB\xff\xff\x00\x02" + (len(body) + 20).to_bytes(8) + body + b"7777"


def packings(cases):
    grid = area(60, 0, 20, 68, 21, 35)
    smooth = NOISE.normal(0, 1, 21 * 35).cumsum() - 3
    # ecCodes cannot write a PNG that is larger than the raw integers.
    smooth[200:650] = 1
    gappy = np.where(NOISE.random(smooth.size) < 0.3, np.nan, smooth)
    gappy[20:60] = np.nan
    constant = np.full(smooth.size, -7.5)
    kinds = [(1, "grid_simple", {})] + [
        (2, f"grid_{name}", {}) for name in ("simple", "complex", "jpeg", "png", "ccsds")
    ]
    kinds += [(2, "grid_complex_spatial_differencing", {"orderOfSpatialDifferencing": order}) for order in (1, 2)]
    kinds += [(2, "grid_ieee", {"precision": precision}) for precision in (1, 2)]
    for number, (edition, packing, keys) in enumerate(kinds):
        keys = {"packing": {"packingType": packing, **keys}, "grid": grid}
        widths = [{"bitsPerValue": bits} for bits in (2, 7, 8, 12, 16, 19, 22)] + [{"decimalScaleFactor": 2}]
        if packing != "grid_jpeg":
            widths.append({"bitsPerValue": 24})
        if packing in ("grid_simple", "grid_png", "grid_ccsds"):
            widths += [{"bitsPerValue": bits} for bits in (25, 27, 32)]
        fields = [(smooth, width) for width in ([{}] if "ieee" in packing else widths)]
        fields += [(constant, {}), (gappy, {"bitmapPresent": 1}), (gappy * 0 + 2, {"bitmapPresent": 1})]
        if packing == "grid_simple":
            fields.append((gappy * np.nan, {"bitmapPresent": 1}))
        messages = [message(edition, values, **keys, **more, step=step) for step, (values, more) in enumerate(fields)]
        cases.as_cfgrib(cases.write(f"packing{number}", *messages), where={"packingType": packing})
        cases.write(f"small{number}", messages[0], message(edition, gappy, **keys, bitmapPresent=1, step=99))

    # JPEG 2000 is decoded in float32, which a few wider integers outgrow.
    wide = message(values=smooth, grid=grid, packing={"packingType": "grid_jpeg"}, bitsPerValue=24)
    cases.as_cfgrib(cases.write("wide", wide), slack=4e-7 * np.ptp(smooth))

    first, second = (sections(message(values=gappy * step, grid=grid, bitmapPresent=1, step=step)) for step in (1, 2))
    several = framed(*first.values(), second[4], second[5], b"\0\0\0\6\6\xfe", second[7])
    apart = [ec.codes_get_values(ec.codes_new_from_message(framed(*parts.values()))) for parts in (first, second)]
    cases.add(cases.write("small_several", several), values=np.where(np.isnan(gappy), np.nan, apart))

    large = message(1, grid=area(80, 0, -80, 350, 1500, 1900), bitsPerValue=24)
    assert len(large) > 1 << 23
    values = ec.codes_get_values(ec.codes_new_from_message(large))
    cases.add(cases.write("large", large, message(1, shortName="z")), "t", values=values)


def grids(cases):
    def check(name, **keys):
        cases.as_cfgrib(cases.write(name, message(**keys)))

    plane = {"Ni": COLUMNS, "Nj": ROWS, "jScansPositively": 1}
    start = {"latitudeOfFirstGridPointInDegrees": 35, "longitudeOfFirstGridPointInDegrees": 250}
    south = {"latitudeOfFirstGridPointInDegrees": -45, "longitudeOfFirstGridPointInDegrees": 15}
    metres = {"DxInMetres": 90_000, "DyInMetres": 80_000}
    for edition in (1, 2):
        check(f"greenwich{edition}", edition=edition, grid=area(west=350, east=16))
        check(f"dateline{edition}", edition=edition, grid=area(west=170, east=196))
        check(f"gaussian{edition}", edition=edition, sample="regular_gg_pl", grid={})
        check(f"reduced{edition}", edition=edition, sample="reduced_gg_pl_32", grid={})
        rows = [20 + 4 * min(row, 63 - row) for row in range(64)]
        octahedral = {"pl": rows, "longitudeOfLastGridPointInDegrees": 357.5}
        check(f"octahedral{edition}", edition=edition, sample="reduced_gg_pl_32", grid=octahedral)
        part = {"Nj": 3, "pl": [20, 27, 36], **corners(87.864, 10, 82.313, 130)}
        check(f"part{edition}", edition=edition, sample="reduced_gg_pl_32", grid=part, values=7 + 9 + 13)
        waves = {"Nj": 4, "pl": [0, 6, 12, 8], **corners(60, 0, -30, 330), "jDirectionIncrementInDegrees": 30}
        check(f"waves{edition}", edition=edition, sample="reduced_ll_sfc", grid=waves)
        pole = {"latitudeOfSouthernPoleInDegrees": -40, "longitudeOfSouthernPoleInDegrees": 10}
        check(f"rotated{edition}", edition=edition, sample="rotated_ll_pl", grid=area(8, 350, -8, 16) | pole)
        for name, first, parallels in [
            ("tangent", start, (25, 25)),
            ("secant", start, (30, 60)),
            ("south", south, (-30, -60)),
        ]:
            cone = dict(zip(("Latin1InDegrees", "Latin2InDegrees"), parallels, strict=True))
            cone |= {"LoVInDegrees": first["longitudeOfFirstGridPointInDegrees"] + 15, **metres}
            cone |= {"LaDInDegrees": parallels[0]} if edition == 2 else {}
            check(f"{name}{edition}", edition=edition, grid={"gridType": "lambert", **plane, **first, **cone})
        polar = {**plane, **start, **metres, "orientationOfTheGridInDegrees": 255}
        polar |= {"LaDInDegrees": 60} if edition == 2 else {}
        check(f"polar{edition}", edition=edition, sample="polar_stereographic_pl", grid=polar)
    cone = {"Latin1InDegrees": 30, "Latin2InDegrees": 60, "LaDInDegrees": 30, "LoVInDegrees": 265, **metres}
    check("oblate", grid={"gridType": "lambert", "shapeOfTheEarth": 5, **plane, **start, **cone})
    mercator = {"gridType": "mercator", **plane, **start, "LaDInDegrees": 20, "DiInMetres": 9e4, "DjInMetres": 8e4}
    check("mercator", grid=mercator | {"orientationOfTheGridInDegrees": 0})

    # cfgrib mislabels most scanning modes, so each point's value says where it is.
    for edition, mode in itertools.product((1, 2), range(0, 256, 16)):
        if edition == 1 and mode & 0x10:
            continue
        lats, lons = (
            np.linspace(60, 44, ROWS)[:: -1 if mode & 0x40 else 1],
            np.linspace(0, 26, COLUMNS)[:: -1 if mode & 0x80 else 1],
        )
        values = lats[:, None] * 100 + lons
        stored = (values.T if mode & 0x20 else values).copy()
        if mode & 0x10:
            stored[1::2] = stored[1::2, ::-1].copy()
        grid = area(lats[0], lons[0], lats[-1], lons[-1]) | {"scanningMode": mode}
        path = cases.write(f"scan{edition}_{mode}", message(edition, stored.ravel(), grid=grid))
        cases.add(path, values=values, coords={"latitude": lats, "longitude": lons}, dims=["latitude", "longitude"])

    # The same projected grid, scanned from the opposite corner.
    lambert = {"gridType": "lambert", **plane, **start, **cone}
    handle = ec.codes_new_from_message(message(grid=lambert))
    lats, lons = (ec.codes_get_array(handle, key)[::-1] for key in ("latitudes", "longitudes"))
    far = {"latitudeOfFirstGridPointInDegrees": lats[0], "longitudeOfFirstGridPointInDegrees": lons[0]}
    path = cases.write("backwards", message(grid=lambert | far | {"scanningMode": 0x80}))
    cases.add(path, coords={"latitude": lats, "longitude": lons})


def layouts(cases):
    def refused(name, fields, words, variable=None):
        cases.add(cases.write(name, *fields), variable, refusal=words)

    def clash(key, a, b, edition=2, **common):
        """Two fields that may not be one array, of which `--where` finds each."""
        fields = [message(edition, **common, **keys) for keys in (a, b)]
        path = cases.write(f"clash{len(cases.all)}", *fields)
        cases.add(path, refusal=f"--where {key}=", choices=2)
        for handle in map(ec.codes_new_from_message, fields):
            wanted = (
                ec.codes_get(handle, key, int if key == "constituentType" else str)
                if ec.codes_is_defined(handle, key)
                else "none"
            )
            cases.add(path, where={key: wanted}, values=ec.codes_get_values(handle))

    for edition, member in [(1, {}), (2, {"productDefinitionTemplateNumber": 1})]:
        places = list(itertools.product((0, 3), (20200229, 20191231), (0, 6, 300), (500, 1000, 850)))
        random.Random(edition).shuffle(places)
        fields = [message(edition, **member, number=n, dataDate=d, step=s, level=p) for n, d, s, p in places[:-4]]
        path = cases.write(f"cube{edition}", *fields)
        cases.as_cfgrib(path)
        for where in [{"level": 850}, {"number": 3, "dataDate": 20200229}, {"step": 300, "paramId": 130}]:
            cases.as_cfgrib(path, "t", where)
        cases.add(
            path,
            where={"level": "500..900", "step": "0,6", "centre": 98},
            coords={"isobaricInhPa": [850, 500], "step": [0, 6]},
        )
    cases.add(path, where={"levle": 1}, refusal="did you mean `level`")
    cases.add(path, where={"level": 1}, refusal="no GRIB field meets `level=1`")
    cases.add(path, "z", refusal="the variables are t")
    for indicator in (1, 2, 3, 4, 5, 10, 113, 123, 124, 130):
        cases.each_field(
            cases.write(f"range{indicator}", message(1, timeRangeIndicator=indicator, P1=2 * (indicator != 1), P2=24))
        )
    cases.as_cfgrib(
        cases.write("minutes", *(message(indicatorOfUnitOfTimeRange=0, forecastTime=time) for time in (15, 90)))
    )
    months = message(dataDate=20200101, indicatorOfUnitOfTimeRange=3, forecastTime=2)
    cases.add(cases.write("months", months), coords={"step": [60 * 24]})
    cases.as_cfgrib(
        cases.write(
            "pascals", *(message(scaledValueOfFirstFixedSurface=p, scaleFactorOfFirstFixedSurface=0) for p in (4, 70))
        )
    )

    def template(code, **keys):
        return {"productDefinitionTemplateNumber": code, **keys}

    def period(start, hours):
        return template(8, typeOfStatisticalProcessing=1, forecastTime=start, lengthOfTimeRange=hours)

    def layer(bottom):
        return {"typeOfLevel": "heightAboveGroundLayer", "topLevel": 0, "bottomLevel": bottom}

    def above(limit):
        return template(5, probabilityType=1, scaleFactorOfUpperLimit=0, scaledValueOfUpperLimit=limit)

    clash("typeOfLevel", {}, {"typeOfLevel": "hybrid", "level": 3})
    clash("stepType", {}, period(0, 6))
    clash("startStep", period(0, 12), period(6, 6))
    clash("bottomLevel", layer(1000), layer(3000) | {"step": 6})
    clash("derivedForecast", template(2, derivedForecast=0), template(1, step=6))
    clash("number", {}, template(1, number=4, step=6))
    clash("dataType", {"marsType": "em"}, {"marsType": "pf", "number": 1}, edition=1)
    clash("percentileValue", template(6, percentileValue=10), template(6, percentileValue=90, step=6))
    clash("upperLimit", above(273), above(300))
    clash("constituentType", template(40, constituentType=0), template(40, constituentType=4))
    hindcast = {"localDefinitionNumber": 30}
    clash("referenceDate", {"referenceDate": 20200102}, {"referenceDate": 20210102}, edition=1, **hindcast)
    clash("experimentVersionNumber", {"expver": "0001"}, {"expver": "0005"}, edition=1)
    clash("numberOfPoints", {}, {"grid": area(rows=5), "step": 6})
    clash("longitudeOfFirstGridPointInDegrees", {}, {"grid": area(west=1, east=27), "step": 6})
    refused("twice", [message()] * 2, "--where count=..1")
    path = cases.write("buckets", *(message(**period(*range_)) for range_ in [(0, 3), (0, 6), (6, 3)]))
    cases.as_cfgrib(path, warning="different lengths")

    def sample(name, **keys):
        handle = ec.codes_grib_new_from_samples(name)
        ec.codes_set_key_vals(handle, keys)
        return ec.codes_get_message(handle)

    for edition in (1, 2):
        path = cases.write(f"spectral{edition}", sample(f"sh_pl_grib{edition}", shortName="z"), message(edition))
        cases.add(path, "z", refusal="spectral")
        cases.add(path, refusal="the variables are t, z")
        cases.as_cfgrib(path, "t")
        refused(
            f"second{edition}", [message(edition, packing={"packingType": "grid_second_order"})], "grid_second_order"
        )
    refused("cluster", [message(shortName="2t"), message(**template(3))], "template 4.3", "2t")
    cases.add(cases.write("screen", message(shortName="2t")), "t2m", units="K")
    high = message(centre=7, shortName="u", typeOfLevel="heightAboveGround", level=100)
    cases.add(cases.write("renamed", high), "100u", coords={"heightAboveGround": [100]})
    cases.add(
        cases.write("nameless", message(parameterCategory=77, parameterNumber=5)), "var0_77_5", coords={"step": [0]}
    )

    when = {"dataDate": 20240101, "dataTime": 0, "level": 500}
    a, b = message(1, **when), message(2, **when, step=6, productDefinitionTemplateNumber=1)
    values = [ec.codes_get_values(ec.codes_new_from_message(field)) for field in (a, b)]
    heading, marker = b"\x01\r\r\n777\r\r\nHTXA50 ECMF 017777\r\r\n", len(a).to_bytes(4, "little")
    cases.add(cases.write("bulletin.txt", heading, a, b"\r\r\n\x03", heading, b, b"\r\r\n\x03"), values=values)
    cases.add(cases.write("padded", bytes(500), a, bytes(3000), b, bytes(100)), values=values)
    cases.add(cases.write("fortran", marker, a, marker, marker, b, marker), values=values)
    refused("headless", [a, b"g" + b[1:], a], "neither a message")
    refused("cut", [heading, a, heading], "truncated")
    refused("hole", [a, bytes(100_000), b], "neither a message")


def names(cases):
    """A sample of the rules in names.tsv, and of fields that just miss them."""
    surfaces = {"s": "typeOf{}FixedSurface", "f": "scaleFactorOf{}FixedSurface", "v": "scaledValueOf{}FixedSurface"}
    keys = {
        f"{fact}{n}": key.format(side) for fact, key in surfaces.items() for n, side in [(1, "First"), (2, "Second")]
    }
    keys |= {"stat": "typeOfStatisticalProcessing", "unit": "indicatorOfUnitForTimeRange", "span": "lengthOfTimeRange"}
    keys |= {"local": "localTablesVersion", "gen": "typeOfGeneratingProcess"}
    rules = [line.split("\t") for line in Path("src/grib/names.tsv").read_text().splitlines() if line[0].isdigit()]
    chosen = random.Random(2)
    common = [rule for rule in rules if rule[3] in "2t 2d t 10u 100u tp msl prmsl gh z sp tcc mx2t6 prate orog".split()]
    models = {edition: message(edition) for edition in (1, 2)}
    for number, (code, centre, conditions, *_) in enumerate(common + chosen.sample(rules, 300)):
        code, facts = [int(part) for part in code.split(".")], dict(pair.split("=") for pair in conditions.split())
        if "prob" in facts:
            continue
        if facts and chosen.random() < 0.3:
            del facts[chosen.choice(sorted(facts))]
        handle = ec.codes_new_from_message(models[len(code) - 1])
        ec.codes_set(handle, "centre", int(centre) if centre in ("7", "98") else chosen.choice([7, 98, 54]))
        is_new = facts.pop("era", "0") == "1"
        if len(code) == 2:
            settings = dict(zip(["table2Version", "indicatorOfParameter"], code, strict=True))
            settings |= {"indicatorOfTypeOfLevel": facts.get("s1", 1), "level": facts.get("v1", 0)}
        else:
            settings = {
                "tablesVersion": 35 if is_new else 32,
                "productDefinitionTemplateNumber": 8 * bool({"stat", "unit", "span"} & set(facts)),
            }
            settings |= dict(zip(["discipline", "parameterCategory", "parameterNumber"], code, strict=True))
            settings |= {keys[fact]: value for fact, value in facts.items()}
        for key, value in settings.items():
            ec.codes_set_missing(handle, key) if value == "" else ec.codes_set(handle, key, int(value))
        path = cases.write(f"name{number}", ec.codes_get_message(handle))
        handle = ec.codes_new_from_message(path.read_bytes())
        if (name := ec.codes_get(handle, "shortName")) != "unknown":
            where = {key: ec.codes_get_string(handle, key) for key in ("paramId", "typeOfLevel", "stepType")}
            where = {key: value for key, value in where.items() if value != "unknown"}
            cases.add(path, name, where, units=ec.codes_get(handle, "units"))
