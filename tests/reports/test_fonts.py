"""Characters that DejaVu Sans lacks, in plots and in the report's charts."""

import types

import matplotlib
import numpy as np
import pytest
from matplotlib import font_manager

from common.data.types import Example
from common.inference import plot
from common.inference.answers import Answer, Window
from common.reports import charts, drawing

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
IN_STIX = "\N{CIRCLED LATIN CAPITAL LETTER A}"


@pytest.fixture(autouse=True)
def only_matplotlibs_fonts(monkeypatch):
    fonts = font_manager.fontManager.ttflist
    own = [font for font in fonts if font.fname.startswith(matplotlib.get_data_path())]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", own)
    monkeypatch.setattr(font_manager, "findSystemFonts", list)


@pytest.mark.parametrize(
    ("suffix", "outcome"), [(".png", "boxes"), (".pdf", "boxes"), (".svg", "viewer")]
)
def test_a_plot_names_what_no_font_has(tmp_path, suffix, outcome, messages):
    example = Example(0, f"é{IN_STIX}", f"椅子 {IN_STIX} 椅", 4)
    answer = Answer(example, (Window(0, 1, 1),), np.ones(4))
    plot.save_timeline(tmp_path / f"a{suffix}", [answer], None)
    (message,) = messages.messages
    assert "these characters: 椅 子. " in message and outcome in message


@pytest.mark.parametrize(("name", "count"), [(f"é{IN_STIX}", 0), (f"椅{IN_STIX}", 1)])
def test_a_report_names_them_once(name, count, messages):
    recipe = types.SimpleNamespace(title=name)
    run = types.SimpleNamespace(recipe=recipe, log=[{"step": 1, "loss": 1}])
    with drawing.styled():
        assert charts.curves([(name, [run])])
    assert len(messages.messages) == messages.text.count("these characters: 椅. ") == count
