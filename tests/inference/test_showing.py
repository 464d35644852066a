"""How answers are shown: the table, the plot, the page and the clips."""

import base64
import dataclasses
import hashlib
import io
import json
import re
import sys
import urllib.parse
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from matplotlib.patches import Rectangle
from PIL import Image

import cotel_launcher
from common import api
from common.data.types import Example
from common.errors import reported
from common.inference import display, plot, table
from common.inference.answers import Answer, Moment, Window
from common.inference.searching import Found, describe_left_out
from common.messages import log, show_messages
from common.video import decoding, folders
from tests.data.folders import refusal, write
from tests.reports.pages import HOSTILE
from tests.video import films

TWICE = (Moment(4, 6, 0.09), Moment(0, 2, 0.08))


def answer(presence=0.09, query="red", vid="a", duration=6.0, threshold=0.05, moments=()):
    """Its score and its saliency are sure of the last third, whatever its presence."""
    example, steps = Example(0, vid, query, duration), presence - np.array([0.01, 0.03, 0])
    made = Answer(example, (Window(4, 6, 0.75),), np.array([0, 0, 1.0]), presences=steps)
    made = made.with_presence(presence, threshold, "cosine")
    return dataclasses.replace(made, moments=moments or made.moments)


def as_released(saliency):
    return Answer(Example(0, "a", "red", 6), (Window(4, 6, 0.75),), np.array(saliency))


def opened(path=None):
    return dataclasses.replace(api.open_model().open_array(np.eye(4), 6), path=path)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.tags = "", []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data if self.lasttag not in ("style", "script") else ""

    def all(self, tag, attribute):
        return [attributes.get(attribute) for name, attributes in self.tags if name == tag]


def test_the_table_has_every_moment_in_columns_that_line_up():
    ranking = [
        answer(query="öffnet 冰箱", vid="冰箱", moments=TWICE),
        answer(-0.02, vid="cafe\u0301", duration=3600, moments=(Moment(59.9, 3599.2, -0.02),)),
    ]
    assert table.render([ranking]).splitlines() == [
        "öffnet 冰箱",
        "  rank  video  moment              presence  is it there?        score",
        "     1  冰箱   0:04 to 0:06           0.090  may be there         0.75",
        "               0:00 to 0:02           0.080",
        "     2  cafe\u0301   0:01:00 to 0:59:59    -0.020  probably not there",
    ]
    assert table.render([[as_released([1])]]).splitlines()[1:] == [
        "  rank  video  moment        is it there?  score",
        "     1  a      0:04 to 0:06  cannot tell    0.75",
    ]


@pytest.mark.parametrize(
    ("start", "end", "times"),
    [
        (3.2, 3.4, "0:03 to 0:04"),
        (1.9999, 6.0001, "0:02 to 0:06"),
        (0, 23.6, "0:00 to 0:24"),
        (23.8, 30.2, "0:24 to 0:30"),  # It does not seem to overlap the one before.
        (29.9, 30.2, "0:29 to 0:30"),
    ],
)
def test_times_are_whole_seconds_within_the_video(start, end, times):
    assert display.times(Moment(start, end, 0), 30.2) == times


def test_nothing_that_a_terminal_obeys_reaches_it(monkeypatch):
    text = "é\x1b[2J\x9b\r\n\t\x07\u202e\udce9."
    for shown in table.render([[answer(query=text, vid=text)]]), describe_left_out({text: text}):
        assert shown.replace("\n", "").isprintable() and shown.count("é [2J") == 2
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "latin-1"))
    assert table.render([[answer(query="é冰")]]).startswith("é\\u51b0\n")


@pytest.mark.parametrize("shift", [0, -7, 30])
def test_what_is_below_the_threshold_stays_low_even_alone(shift):
    absent = answer(0.049 + shift, threshold=0.05 + shift)
    [lane] = plot.timeline([absent], None).axes
    (low, high), [threshold] = lane.get_ylim(), lane.lines
    assert low <= absent.presences.min() < absent.presence < (low + high) / 2
    assert threshold.get_ydata()[0] == absent.threshold
    assert "probably not there" in lane.get_title("left") and "0.75" not in lane.get_title("left")


def test_the_plot_has_one_scale_and_every_moment():
    answers = [answer(0.3, moments=TWICE), answer(0.01)]
    lanes = plot.timeline(answers, None).axes
    assert lanes[0].get_ylim() == lanes[1].get_ylim()
    for lane, each in zip(lanes, answers, strict=True):
        np.testing.assert_array_equal(lane.patches[0].get_data().values, each.presences)
    boxes = [(x.get_x(), x.get_width()) for x in lanes[0].patches if isinstance(x, Rectangle)]
    assert boxes == [(4, 2), (0, 2)]

    sure, weak = plot.timeline([as_released([0, 0, 1]), as_released([0.3, 0.3, 0.4])], None).axes
    assert sure.get_ylim() == weak.get_ylim() and weak.patches[0].get_data().values.max() == 0.4
    assert "cannot tell  ·  0:04 to 0:06" in weak.get_title("left")


def test_the_page_shows_each_moment_and_leads_to_its_video(tmp_path):
    video = tmp_path / "day 2" / "a: #1?%20'\"<b>冰.mp4"
    films.write_colours(tmp_path / "a.mp4", ["red", "green", "blue"])
    video.parent.mkdir()
    (tmp_path / "a.mp4").rename(video)
    answers = [answer(0.1, HOSTILE, "</script><i>", moments=TWICE), answer(0.03, "an elephant")]
    api.write_page(path := tmp_path / "new/found.html", opened(video), answers)
    page = Page(path)
    assert HOSTILE in page.text and "</script><i>" in page.text
    assert page.all("article", "class") == ["timeline", "timeline absent"]
    assert list(map(float, page.all("button", "data-start"))) == [4, 0, 4]
    assert [re.findall(r"V([\d.]+)H", x) for x in page.all("path", "d")] == [
        ["10", "30", "0"],
        ["80", "100", "70"],
    ]
    frames = [base64.b64decode(x.split(",")[1]) for x in page.all("img", "src")]
    colours = [films.colour_of(np.asarray(Image.open(io.BytesIO(x)))) for x in frames]
    assert colours == ["blue"] * 3 + ["red"] * 3 + ["blue"] * 3

    relative, absolute = sources = page.all("source", "src")[:2]
    assert relative.startswith("../") and absolute.startswith("file:///")
    for source in sources:
        url = urllib.parse.urlsplit(urllib.parse.urljoin(path.as_uri(), source))
        assert (Path(urllib.parse.unquote(url.path)), url.fragment) == (video, "t=4.000")
    [script] = re.findall("<script>(.*?)</script>", path.read_text("utf-8"), re.DOTALL)
    policy, digest = page.all("meta", "content")[-1], hashlib.sha256(script.encode()).digest()
    assert policy.startswith("default-src 'none'") and base64.b64encode(digest).decode() in policy


@pytest.mark.parametrize(
    ("name", "cause"),
    [(None, "only features were given"), ("gone.mp4", "gone.mp4"), ("text.mp4", "cannot be read")],
)
def test_a_page_without_frames_keeps_its_times_and_says_why(tmp_path, name, cause, messages):
    write(tmp_path / "text.mp4", "text")
    api.write_page(tmp_path / "a.html", opened(name and tmp_path / name), [as_released([0, 0])])
    page = Page(tmp_path / "a.html")
    assert "There are no frames" in page.text and cause in page.text and not page.all("img", "src")
    assert "0:04 to 0:06" in page.text and "cannot tell" in page.text


def test_a_bad_page_is_refused_before_anything_is_read(tmp_path, capsys, messages, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = write(tmp_path / "own.html", "an input")
    Path("folder.html").mkdir()
    for flag, cause in (
        ("--page=a.mp4", "must end in .html"),
        ("--page=folder.html", "is not a file"),
        ("--page=own.html/a.html", "not a writable folder"),
        (f"--page={'a' * 250}.html", "longer than"),
        (f"--page={own}", "would replace an input"),
        ("--format=csv", "invalid choice"),
    ):
        for start in (["predict", "--video=own.html"], ["search", ".", "--workdir=own.html"]):
            with pytest.raises(SystemExit, match="2"):
                cotel_launcher.main([*start, "--query=a", flag])
            assert cause in capsys.readouterr().err
    assert "would replace an input" in refusal(api.write_page, own, opened(own), [answer()])
    assert "at least one" in refusal(api.write_page, "a.html", opened(), [])
    assert own.read_text() == "an input" and len(list(tmp_path.iterdir())) == 2


@pytest.fixture(scope="module")
def videos(tmp_path_factory, siglip):
    top = tmp_path_factory.mktemp("shown")
    for name in "aé":
        films.write_colours(top / f"{name}.mp4", ["red", "green", "blue"])
    folders.extract(top, top / "features", str(siglip), 1)
    return top


@pytest.fixture
def run(capsys, messages):
    def run(*flags):
        cotel_launcher.main(list(map(str, flags)))
        return capsys.readouterr()

    return run


@pytest.fixture
def search(videos, run, monkeypatch):
    """The first video has "red" twice. Nothing else is there."""

    def found(self, query, top, file):
        first = answer(moments=TWICE) if query == "red" else answer(0.02, query)
        return [Found(first, videos / "a.mp4"), Found(answer(0.01, query, "é"), videos / "é.mp4")]

    monkeypatch.setattr(api.VideoFolder, "search", found)
    return lambda *flags: run("search", videos, "--query=red", "--query=an elephant", *flags)


def test_clips_are_of_each_moment_that_may_be_there(videos, search):
    out, err = search(f"--clips={videos}/found")
    first, *others = map(json.loads, out.splitlines())
    clips = [videos / f"found/red_rank1_a_{x}.mp4" for x in ("4.0s-6.0s", "0.0s-2.0s")]
    assert first["clips"] == list(map(str, clips)) and first["clip"] == str(clips[0])
    assert set(videos.glob("found/*.mp4")) == set(clips) and not any("clip" in x for x in others)
    assert "probably not there: 3. --all_clips" in err
    for clip, colour in zip(clips, ("blue", "red"), strict=True):
        assert films.colour_of(*decoding.frames_at(clip, decoding.measure(clip), [1])) == colour

    written = [clip.stat().st_mtime_ns for clip in clips]
    out, err = search(f"--clips={videos}/found", "--all_clips")
    last = json.loads(out.splitlines()[-1])
    assert last["clip"].endswith("an-elephant_rank2_é_4.0s-6.0s.mp4") and "clips" not in last
    assert [clip.stat().st_mtime_ns for clip in clips] == written and "--all_clips" not in err
    assert len(list(videos.glob("found/*.mp4"))) == 5 and len(folders.find_videos(videos)) == 2


def test_python_saves_the_clips_that_it_asks_for(videos, tmp_path):
    folder, found = api.VideoFolder(videos), Found(answer(0.01, moments=TWICE), videos / "a.mp4")
    best = folder.save_clip(found, tmp_path)
    assert list(tmp_path.iterdir()) == [best] == [tmp_path / "red_a_4.0s-6.0s.mp4"]
    clips = json.loads(folder.line(found, 0, tmp_path))["clips"]
    assert list(map(Path, clips)) == folder.save_clips(found, tmp_path) and len(clips) == 2


def test_a_terminal_gets_the_table_and_a_pipe_the_lines(search, monkeypatch, tmp_path):
    lines, tabled = search(), search("--format=table", f"--page={tmp_path}/a.html")
    assert lines.out.isascii() and json.loads(lines.out.splitlines()[1])["vid"] == "é"
    assert "2  é      0:04 to 0:06" in tabled.out and "{" not in tabled.out
    assert re.findall('"(.*)" is probably not there', lines.err) == ["an elephant"]
    page = Page(tmp_path / "a.html")
    assert page.all("section", "id") == ["query1", "query2"] and page.text.count("2. é") == 2
    for said in ("".join(lines), "".join(tabled), page.text):
        assert said.count(display.NO_SOUND) == 1
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert (search().out, search("--format=json").out) == (tabled.out, lines.out)


def test_predict_speaks_of_sound_only_for_frames(videos, run, tmp_path):
    np.save(query := tmp_path / "query.npy", np.ones(np.load(videos / "features/a.npy").shape[1]))
    np.save(other := tmp_path / "other.npy", np.load(videos / "features/a.npy"))
    flags = "--query=冰", f"--query_features={query}", "--duration=6", f"--page={tmp_path}/a.html"
    for features, count in ((videos / "features/a.npy", 1), (other, 0)):
        out, err = run("predict", f"--features={features}", *flags, "--format=table")
        assert out.startswith("冰\n  rank") and "cannot tell" in out
        page = Page(tmp_path / "a.html")
        assert err.count(display.NO_SOUND) == page.text.count(display.NO_SOUND) == count


def test_no_message_passes_a_names_escape_sequences_to_the_terminal(capsys, messages):
    show_messages()
    log.warning("a\x1b[2J\udcff.mp4\n  b")
    with pytest.raises(SystemExit), reported():
        raise api.InputError("日本\x1b]0;title\x07.mp4")
    assert capsys.readouterr().err == "a [2J\\udcff.mp4\n  b\nerror: 日本 ]0;title .mp4\n"


def test_a_score_and_the_lines_clip_go_with_their_own_window():
    shown = answer(moments=TWICE[::-1])
    assert [display.score(shown, moment) for moment in shown.moments] == ["", "0.75"]
    assert json.loads(Found(shown, None).line(0, [Path("a"), Path("b")]))["clip"] == "b"
