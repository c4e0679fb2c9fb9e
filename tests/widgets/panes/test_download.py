"""The source tab's Download."""

import base64
import io
import zipfile

import workbench as wb
from widgets.driver import Driver


def test_the_zip_holds_what_export_writes_and_is_dropped_once_taken(tmp_path):
    page = Driver(wb.ops.matmul(8, 8, 8), "cpu")
    assert page.tab("C")["archive"] == "matmul.zip" and page.pane("export") == {}

    page.send("export", request="first")
    answer = page.settled("export")
    page.send("exported", request="first")

    archive = zipfile.ZipFile(io.BytesIO(base64.b64decode(answer["base64"])))
    written = {f"matmul/{path.name}": path.read_bytes() for path in wb.build(page.schedule, "cpu").export(tmp_path)}
    assert (answer["request"], answer["file"]) == ("first", "matmul.zip")
    assert {name: archive.read(name) for name in archive.namelist()} == written
    assert page.pane("export") == {}


def test_a_target_that_does_not_export_offers_its_source_and_a_request_is_still_answered():
    page = Driver(wb.ops.matmul(8, 8, 8), "hexagon")
    assert "archive" not in page.tab("C")

    page.send("export", request="first")

    assert "cannot be exported" in page.settled("export")["error"]
