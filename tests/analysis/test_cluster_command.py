import gzip

import click
import numpy as np
import polars as pl
import pytest
from PIL import Image
from sklearn.metrics import adjusted_rand_score

from streamclust.cli.cluster import METHOD_OPTIONS, cluster
from streamclust.cluster.methods import METHODS
from streamclust.errors import UserError
from streamclust.output.tables import write_table
from tests.consumers.files.test_file_sets import ARCHIVERS, zip_of
from tests.consumers.files.test_parquet_memory import WRITERS

RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.integers(3, size=150)
CLUMPS = pl.DataFrame(RANDOM.normal(20 * np.eye(3)[TRUTH]), ["a", "b", "$c_{"])
BASKETS = [[f"{topic}-{item}" for item in RANDOM.choice(5, 4, replace=False)] for topic in TRUTH]

TIDY = "name,pages,spent\nann,1,-0.5\nbob,2,1.5\ncy,1100,2250.25\n"


@pytest.fixture
def run(tmp_path):
    """Runs the command on a frame, text, bytes or a file, and reads what it wrote."""

    def run(method, content, *options, name="in.csv", out="out.parquet"):
        path = tmp_path / name
        if isinstance(content, pl.DataFrame):
            write_table(content, path)
        elif isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            path = content
        arguments = [method, path, "--out", tmp_path / out, *options]
        cluster(list(map(str, arguments)), standalone_mode=False)
        return pl.read_parquet(tmp_path / out) if out.endswith("parquet") else tmp_path / out

    return run


def assert_recovered(labelled):
    clustered = (labelled["cluster"] >= 0).to_numpy()
    assert clustered.mean() > 0.8
    assert adjusted_rand_score(TRUTH[clustered], labelled["cluster"].filter(clustered)) == 1


def assert_in_colour(path):
    pixels = np.asarray(Image.open(path).convert("RGB"), int)
    assert np.mean(np.ptp(pixels, axis=2) > 20) > 0.001


def test_the_command_offers_every_method():
    assert set(METHOD_OPTIONS) == {*METHODS, "rough", "interests"}


@pytest.mark.parametrize("method", METHODS)
def test_a_numeric_method_labels_sums_up_and_plots(run, method, tmp_path, capsys):
    labelled = run(method, CLUMPS, "--plot", tmp_path / "plot.png")
    assert labelled.select(CLUMPS.columns).equals(CLUMPS)
    assert_recovered(labelled)
    assert "Found 3 clusters" in capsys.readouterr().out
    assert_in_colour(tmp_path / "plot.png")


@pytest.mark.parametrize(
    "words",
    ["rough --threshold 0.6 --sweep 0.5,1", "rough -k 3", "interests", "dbscan --metric jaccard"],
)
def test_a_method_for_sets_labels_sums_up_and_plots(run, words, tmp_path, capsys):
    method, *options = words.split()
    text = "\n".join(map(" ".join, BASKETS))
    labelled = run(method, text, *options, "--plot", tmp_path / "plot.png")
    assert labelled["items"].to_list() == BASKETS
    assert adjusted_rand_score(TRUTH, labelled["cluster"]) == 1
    assert "Found 3 clusters" in capsys.readouterr().out
    assert_in_colour(tmp_path / "plot.png")


@pytest.mark.parametrize("method", ["projected", "dbscan", "optics", "birch", "diana"])
@pytest.mark.parametrize("rows", [1, 12])
def test_one_point_and_equal_points_work(run, method, rows, tmp_path):
    labelled = run(method, "a\n" + "7\n" * rows, "--plot", tmp_path / "plot.svg")
    assert labelled["cluster"].to_list() in ([0] * rows, [-1])


@pytest.mark.parametrize("method", ["average", "optics", "kmedoids"])
def test_a_quadratic_method_says_when_it_runs_on_leaves(run, method, tmp_path, capsys):
    assert_recovered(run(method, CLUMPS, "--max-leaves", 50, "--plot", tmp_path / "plot.png"))
    assert "Too many rows to compare every pair" in capsys.readouterr().out


def test_birch_takes_any_second_phase_with_its_options(run):
    assert_recovered(run("birch", CLUMPS, "--threshold", 1, "--then", "single", "--height", 8))


def test_dbscan_tells_core_border_and_noise(run):
    labelled = run("dbscan", "x\n0\n1\n2\n9\n", "--eps", 1.1, "--min-samples", 3)
    assert labelled["role"].to_list() == ["border", "core", "border", "noise"]


@pytest.mark.parametrize(
    "content",
    [
        TIDY,
        gzip.compress(TIDY.encode(), mtime=0),
        "\ufeffVisits in May\r\n\r\n" + TIDY.replace(",", "\t").replace("\n", "\r\n\r\n"),
        "name;pages;spent\nann;1;-0,5\nbob;2;1,5\ncy;1.100;2.250,25\n",
        'name,pages,spent\nann,1,\N{MINUS SIGN}0.5\nbob,2,1.5\ncy,"1,100","2,250.25"\n',
        pl.read_csv(TIDY.encode()).write_json(),
        TIDY + "Total,1103,2251.25\n",
        "ann,1,-0.5\nbob,2,1.5\ncy,1100,2250.25\n",
        "# Made by hand, in May\n  ann  1 -0.5\n  bob  2 1.5\n  cy 1100 2250.25\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(run, content):
    rows = run("single", content, "-k", 2).rows()
    assert rows == [("ann", 1, -0.5, 0), ("bob", 2, 1.5, 0), ("cy", 1100, 2250.25, 1)]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("1 2 3\n\n2 3\n4\n", []),
        (
            gzip.compress(
                b"@CONVERTED_FROM_TEXT\n1 -1 2 -1 3 -1 -2\n2 -1 3 -1 -2\n4 -1 -2\n", mtime=0
            ),
            [],
        ),
        ('\ufeff1, "2", 3\r\n2,3,\r\n4,,\r\n', []),
        ("```\n1 2 3\n2 3\n4\n```\n", []),
        ("items,page\nx,1\nx,2\nx,3\ny,2\ny,3\nz,4\n", ["--items", "page", "--by", "items"]),
        ("id,pages\nx,1 2 3\ny,2 3\nz,4\n", ["--items", "Pages"]),
        ("who;page\nx;1\ny;2\nx;2\nz;4\nx;3\ny;3\n", ["--items", "page", "--by", "who"]),
    ],
)
def test_transactions_read_the_same_however_they_were_saved(run, content, options):
    labelled = run("rough", content, "--threshold", 0.6, *options)
    assert labelled[:, -2:].rows() == [(["1", "2", "3"], 0), (["2", "3"], 0), (["4"], 1)]


@pytest.mark.parametrize(
    ("first", "rest"),
    [
        ("0,1", "0.5,3\n7.5,4\n"),
        ("0", "3\n4\n"),
        ("land,2019,2021", "a,5,3\nb,7,4\n"),
        ("10,20,30", "5,3,1\n7,4,1\n"),
        ("400 415", "0.5 0.3\n0.7 0.4\n"),
    ],
)
def test_numbers_that_could_be_names_are_not_guessed_at(run, first, rest):
    text = f"{first}\n{rest}"
    with pytest.raises(UserError, match=r"line 1 could be .* --header-lines 1"):
        run("single", text)
    named = run("single", f"Title\n{text}", "--header-lines", 2)
    assert (named.columns[:-1], len(named)) == (first.replace(",", " ").split(), 2)
    assert len(run("single", text, "--header-lines", 0)) == 3


@pytest.mark.parametrize("names", [",0,1", ",x,y", '"","x","y"'])
def test_the_row_numbers_of_pandas_and_r_are_not_clustered_on(run, names):
    labelled = run("single", f"{names}\n0,1.5,2\n1,5.5,2\n90,1.5,2\n", "-k", 2)
    assert labelled["cluster"].to_list() == [0, 1, 0]


def test_a_first_row_with_a_name_and_a_number_is_kept(run):
    assert run("single", "ann,4\nbob,2\n")["x1"].to_list() == ["ann", "bob"]


@pytest.mark.parametrize(
    ("title", "rest"),
    [
        ("Top 3 baskets", "1 2 3\n2 3\n4\n"),
        ("Sales\nMay 2026", "milk,bread\nmilk\ntea\n"),
        ("baskets of may", "milk bread\nmilk\ntea\n" * 4),
    ],
)
def test_a_title_is_not_taken_for_a_transaction(run, title, rest):
    text, lines = f"{title}\n{rest}", title.count("\n") + 1
    with pytest.raises(UserError, match=r"line 1 .* could be a title; give --header-lines"):
        run("rough", text)
    clean = run("rough", rest).drop("line")
    assert run("rough", text, "--header-lines", lines).drop("line").equals(clean)
    assert len(run("rough", text, "--header-lines", 0)) == len(clean) + lines


def test_a_clusters_own_items_are_shown_before_those_that_all_have(run, capsys):
    run("rough", "home tent\nhome skis\n")
    assert "tent, home" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("method", "note"), [("kmeans", "not 2: the others"), ("rough", "share no item")]
)
def test_it_says_why_the_count_is_not_the_one_asked_for(run, method, note, capsys):
    run(method, "x\n7\n7\n" if method == "kmeans" else "a\nb\nc\n", "-k", 2)
    assert note in capsys.readouterr().out


def test_transactions_of_the_wrong_length_are_in_no_cluster(run):
    labelled = run("rough", "a\na b b\na b c\n", "--min-length", 2, "--max-length", 2)
    assert labelled["cluster"].to_list() == [-1, 0, -1]


@pytest.mark.parametrize("name", ["sessions.jsonl", "sessions.parquet", "sessions.csv"])
def test_sessions_are_clustered_by_their_features_or_their_pages(run, name, capsys):
    features = (CLUMPS / 4).select(pl.all().exp())
    features.columns = ["pages", "dwell", "carts"]
    sessions = pl.DataFrame(
        {
            "session_id": [f"{row:016}" for row in range(150)],
            "events": np.arange(150),
            "pages": BASKETS,
            "features": features.with_columns(duration=pl.col("dwell")).to_struct(),
        }
    )
    labelled = run("kmeans", sessions, name=name)
    assert "by pages, dwell, carts, on the log scale" in capsys.readouterr().out
    assert labelled["session_id"].equals(sessions["session_id"])
    assert_recovered(labelled)
    for options in ([], ["--header-lines", 1]):
        assert_recovered(run("rough", sessions, "--threshold", 0.6, *options, name=name))


def test_identifiers_and_earlier_labels_are_kept_but_not_clustered_on(run, capsys):
    frame = CLUMPS.with_columns(SessionID=np.arange(150) * 1000, cluster=np.arange(150))
    labelled = run("kmeans", frame, "--ignore", "A")
    assert (
        "Left out as identifiers or not numbers: 'SessionID', 'cluster'" in capsys.readouterr().out
    )
    assert labelled["previous_cluster"].to_list() == list(range(150))
    assert_recovered(labelled)


def test_text_stays_text_in_the_output_and_on_the_terminal(run, capsys):
    written = run("single", "name,[red]x\x1b[2J\n=1+1,-1\nb,2\n", out="out.csv").read_text()
    assert written.splitlines()[1] == "'=1+1,-1,0"
    shown = capsys.readouterr().out
    assert "[red]x" in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize(
    ("words", "content", "message"),
    [
        ("kmeans", "a,b\n1,2\n3,NaN\n", "row 2, column 'b' is 'NaN'"),
        ("kmeans", "a,b\n1,NaN\n3,NaN\n", "row 1, column 'b' is 'NaN'"),
        ("kmeans", "a,b\n1,2\n-inf,4\n", "row 2, column 'a' is '-inf'"),
        ("kmeans", "a,b\n1,2\n3,many\n", "row 2, column 'b' is 'many'"),
        ("kmeans", "a,b\n1,2\n3,\n5,6\n", "row 2, column 'b' is empty"),
        ("kmeans", "a;b\n1;2\n3;4,000\n", "could be 4000 or 4.000"),
        ("kmeans", "a,b\n", "no rows"),
        ("kmeans", "", "empty"),
        ("kmeans", "a,b\nx,y\n", "no column of numbers"),
        ("kmeans -k 3", "a\n1\n2\n", "3 clusters are more than its 2 rows"),
        ("kmeans --columns page", TIDY, "the nearest is 'pages'"),
        ("kmeans --columns name", TIDY, "row 1, column 'name' is 'ann'"),
        ("rough", "", "no items"),
        ("rough --min-length 3", "a b\n", "0 transactions"),
        ("rough", TIDY, "--items"),
        ("rough", b"a b\n\xff c\n", "line 2 is not UTF-8"),
        ("kmeans", TIDY.replace("bob", "bøb").encode("cp1252"), "line 3 .* windows-1252"),
        ("kmeans", TIDY.encode("utf-16"), "--encoding utf-16$"),
        ("rough", "a b\n".encode("utf-16-le"), "--encoding utf-16-le"),
        ("kmeans", zip_of({"[Content_Types].xml": "<a/>"}), "spreadsheet"),
        ("kmeans", zip_of({"a.csv": TIDY, "b.csv": TIDY}), "2 files, not one; unpack it"),
        ("interests -k 3", "a b\n", "cannot make 3 clusters"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(run, words, content, message, tmp_path):
    method, *options = words.split()
    with pytest.raises(UserError, match=message):
        run(method, content, *options)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("kmeans --eps 1", "--eps does not apply to kmeans"),
        ("birch --height 1", "--height does not apply"),
        ("single -k 2 --height 1", "not both"),
        ("rough --min-length 3 --max-length 2", "more than --max-length"),
        ("rough --threshold 2", "at most 1"),
        ("dbscan --eps nan", "not finite"),
        ("dbscan --metric jaccard --eps 1", "below 1"),
        ("kmeans --encoding klingon", "expected a text encoding"),
        ("kmeans --plot plot.doc", "must end in"),
    ],
)
def test_an_option_that_cannot_work_is_refused(run, words, message):
    method, *options = words.split()
    with pytest.raises(click.UsageError, match=message):
        run(method, TIDY, *options)


def test_the_input_is_never_overwritten(run):
    with pytest.raises(click.UsageError, match="would replace"):
        run("kmeans", TIDY, out="in.csv")


def test_the_input_is_never_overwritten_by_a_picture(run, tmp_path):
    (tmp_path / "plot.svg").symlink_to("in.csv")
    with pytest.raises(click.UsageError, match="--plot would replace"):
        run("kmeans", TIDY, "--plot", tmp_path / "plot.svg")


@pytest.mark.parametrize("encoding", ["utf-16", "windows-1252"])
def test_text_is_read_in_the_encoding_that_is_given(run, encoding):
    content = TIDY.replace("bob", "bøb").encode(encoding)
    labelled = run("kmeans", content, "-k", 2, "--encoding", encoding)
    assert labelled["name"].to_list() == ["ann", "bøb", "cy"]


@pytest.mark.parametrize("kind", ARCHIVERS)
def test_an_archive_stands_for_its_only_file(run, kind):
    packed = ARCHIVERS[kind]({"table.csv": TIDY.encode(), "README.md": b"A table."})
    assert run("kmeans", packed, "-k", 2).equals(run("kmeans", TIDY, "-k", 2))


@pytest.mark.parametrize("kind", WRITERS)
def test_a_small_file_that_would_fill_the_memory_is_refused(run, tmp_path, kind):
    WRITERS[kind](tmp_path / "large")
    with pytest.raises(UserError, match="over 128 MiB and 1,000 times its size"):
        run("kmeans", tmp_path / "large", "-k", 2)


def test_the_papers_experiment_gives_the_reference_counts(run, public_data, capsys):
    path = public_data / "sets" / "T10I4D100K.dat.gz"
    run("rough", path, "--min-length", 6, "--max-length", 15, "--sweep", "0.4,0.6,0.8")
    shown = " ".join(capsys.readouterr().out.split())
    assert "Clustered 81,832 transactions" in shown
    for counts in ("0.4 9,445 489 71,704", "0.6 55,046 3,803 417", "0.8 73,431 1,834 118"):
        assert counts in shown


@pytest.mark.parametrize("name", ["^b$", "*", "^.*$"])
def test_a_column_may_be_named_like_a_pattern(run, name):
    text = f"a;{name}\n" + "".join(f"{at % 3};{at % 2},5\n" for at in range(12))
    written = run("kmeans", text, "-k", 2, "--columns", name, out="out.csv").read_text()
    header, first, second, third, *_ = written.splitlines()
    assert header == f"a,{name},cluster"
    assert first.startswith("0,0.5,")
    assert first[-1] == third[-1] != second[-1]
    assert run("rough", text, "--by", name, "--items", "a").columns == [name, "items", "cluster"]
    assert run("rough", text, "--by", "a", "--items", name)["items"][0][0] == "0,5"


@pytest.mark.parametrize(
    ("top", "options"),
    [("a,b\n1,2\n", []), ("Title\na,b\n", ["--header-lines", 2]), ("1,2\n1,2\n", [])],
)
def test_a_row_with_too_many_fields_is_named_by_its_line(run, top, options):
    with pytest.raises(UserError, match="line 6 has 3 fields, but the table has 2 columns"):
        run("kmeans", top + "3,4\n\n5,6\n7,8,9\n1,2\n", *options)
