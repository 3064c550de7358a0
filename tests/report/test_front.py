import json
import shlex

from metaopt.report.views import write_views


def test_every_point_on_the_front_is_plotted_and_can_be_exported(forge, page, monkeypatch):
    forge.roll(forge.baseline, "val", False, dollars=0.002)
    made = {}
    for name, val, dollars in (("cheap", 0.5, 0.001), ("beaten", 0.6, 0.02), ("good", 0.9, 0.01)):
        made[name] = forge.edit({"prompt.md": f"{name}\n"}, name, val=val, on=forge.baseline)
        forge.roll(made[name], "val", True, dollars=dollars)
    front = json.loads(forge.cli("report", "--json").stdout)["front"]
    assert [point["id"] for point in front["candidates"]] == [made["cheap"].id, made["good"].id]

    page.goto(write_views(forge.folder).as_uri())
    cheap, good = (dot.bounding_box() for dot in page.locator("#front circle.trunk").all())
    assert cheap["x"] < good["x"] and cheap["y"] > good["y"]
    assert page.locator("#front circle.side").count() == 2
    monkeypatch.chdir(forge.root)
    words = shlex.split(page.locator("#front td code", has_text="export").first.inner_text())
    forge.cli(*words[1:])
    assert "+cheap" in (forge.root / words[4]).read_text()
