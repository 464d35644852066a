"""The known differences between how our figure and a paper's were reached."""

from common.papers.benchmarks import benchmark_of, shipped_config
from common.papers.tables import PaperRow
from common.reports.runs import SavedRun

_CHOICE = {
    "cotel": (
        "The checkpoint is chosen on val. The paper does not say how it chose; ViGA, its baseline, "
        "chooses on test, which raises test figures."
    ),
    "ccl": "Each stage's checkpoint is chosen on val. The paper does not say how it chose.",
}
_HIT = {
    "cotel": "A hit is IoU >= m here, and IoU > m in the paper's text.",
    "ccl": "A hit is IoU >= m here. The paper does not say; PRVG, which it follows, uses IoU > m.",
}
_NOT_GIVEN = {
    "cotel": (
        "The paper does not give sigma, the windows' widths and stride, the number of clips, the "
        "epochs, heads or dropout. Most follow ViGA here."
    ),
    "ccl": (
        "The paper does not give the teacher's decay, how many sentences are removed, the "
        "consistency thresholds, the epochs, the mix of a batch or the cap on sentences."
    ),
}
_FORMULAS = {
    "cotel": "Eq. 8, 12 and 14 cannot work as printed, and are computed in a corrected form.",
    "ccl": "Eq. 4, 5 and 6 cannot always work as printed, and are computed in a corrected form.",
}


def differences(run: SavedRun, row: PaperRow) -> list[str]:
    """All that is known to differ, for a run that `why_not_comparable` accepts."""
    benchmark = benchmark_of(run)
    return [
        _CHOICE[run.method],
        _HIT[run.method],
        "Spans are scored in seconds, against annotations clipped to the video.",
        f"The features are taken for the paper's {benchmark.features} by their width alone, "
        f"{benchmark.feature_dim:,}; other networks give that width too.",
        *_of_the_data(run),
        *(
            [_NOT_GIVEN[run.method], _FORMULAS[run.method]]
            if run.config["recipe"] == "paper"
            else ["recipe=best is our own method, and not the paper's."]
        ),
        *([row.note] if row.note else []),
        *_of_the_config(run, row),
    ]


def _of_the_data(run: SavedRun) -> list[str]:
    found = []
    if run.data_name == "tacos" and (count := run.results["test"]["count"]) != 4083:
        found.append(
            f"TACoS's published files have 9,790, 4,436 and {count:,} sentences in train, val and "
            "test. The COTEL paper counts 10,146, 4,589 and 4,083."
        )
    if (run.method, run.data_name) == ("ccl", "tacos"):
        found.append(
            "TACoS's files mark no paragraphs. Cutting where time falls gives 1,209, 453 and 415; "
            "the paper counts 1,107, 418 and 380."
        )
    if run.data_name == "charades_cd":
        found.append("All 1,442 test videos of Charades-CD-OOD are scored; the paper counts 1,440.")
    if run.data_name == "charades_sta":
        found.append(
            f"Charades-STA has no val, so {run.results['val']['count']:,} training sentences are "
            "held out for it. The paper trains on all 12,408."
        )
    if run.method == "cotel":
        found.append("The training points are a random draw, and may not be the paper's draw.")
    else:
        found.append(
            f"{100 * run.config['data.labelled_share']:g}% of the training videos are labelled "
            "here. The paper does not give its share, so the match is unconfirmed."
        )
    return found


def _of_the_config(run: SavedRun, row: PaperRow) -> list[str]:
    benchmark = benchmark_of(run)
    expected = shipped_config(benchmark) | (row.settings or {})
    found = []
    for name, value in run.settings.items():
        if name in expected and value != expected[name]:
            owner = "the paper's row" if name in (row.settings or {}) else None
            found.append(
                f"{name} is {value!r}, and {expected[name]!r} in "
                f"{owner or 'configs/' + benchmark.config_file}."
            )
    if run.config["data.text_features"]:
        found.append("The queries are precomputed text features. The paper uses GloVe.")
    elif run.config.get("data.text_encoder"):
        found.append("The queries go through a pretrained text encoder. The paper uses GloVe.")
    elif run.text_dim is None:
        found.append("Word embeddings are learned from scratch. The paper uses GloVe.")
    elif run.text_dim != 300:
        found.append(f"The word vectors are {run.text_dim} wide, and GloVe 840B's are 300.")
    return found
