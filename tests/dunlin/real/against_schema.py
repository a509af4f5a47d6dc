"""Validate the documents in the current folder against services.xsd, which must also refuse a bad one."""

from pathlib import Path

from lxml import etree

schema = etree.XMLSchema(etree.parse("services.xsd"))
for name in ("services.xml", "sum.xml"):
    good = Path(name).read_bytes()
    schema.assertValid(etree.fromstring(good))
    assert not schema.validate(etree.fromstring(good.replace(b'access="write"', b'access="both"'))), name
