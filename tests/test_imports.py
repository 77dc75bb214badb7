import os
import subprocess
import sys
from pathlib import Path

import streamclust

_PROGRAM = """
import sys

import streamclust

assert issubclass(streamclust.UserError, Exception)
labels = streamclust.KMeans(n_clusters=2).fit_predict([[0.0], [0.1], [9.0], [9.1]])
assert labels[0] == labels[1] != labels[2] == labels[3]

clusterer = streamclust.online.Birch(n_clusters=2)
for x in (1, 2, 11, 12):
    clusterer.learn_one({"x": x})
assert clusterer.predict_one({"x": 0}) != clusterer.predict_one({"x": 10})

segmenter = streamclust.Segmenter()
segmenter.process([{"visitor_id": "v1", "timestamp": "2026-01-05T10:00:00Z", "url": "/"}])
segmenter.save("state")
for each in (segmenter, streamclust.Segmenter.load("state")):
    assert each.finish()["pages"].to_list() == [["/"]]

assert "consumers" not in sys.modules
try:
    segmenter.read("main.py")
except streamclust.UserError as error:
    print(str(error).partition(",")[0])
import consumers

print(consumers.OWNER)
"""


def test_the_library_works_in_a_project_with_its_own_consumers_module(tmp_path):
    (tmp_path / "consumers.py").write_text('OWNER = "the user"\n')
    (tmp_path / "main.py").write_text(_PROGRAM)
    # The script's folder comes first on the path, so its module hides our package.
    environment = os.environ | {"PYTHONPATH": str(Path(streamclust.__file__).parents[1])}
    done = subprocess.run(
        [sys.executable, "main.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    expected = "read needs streamclust's package `consumers`\nthe user\n"
    assert (done.returncode, done.stdout) == (0, expected), done.stderr


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "streamclust", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "click" in imported
    assert not {"numpy", "numba", "polars", "pydantic"} & set(imported)
