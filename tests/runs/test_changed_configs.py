"""A run resumes under a shipped config that has changed, and a user's own change is never undone.

In `stored/shipped/`, each release wrote its configs.json: every shipped config with every recipe.
The runs beside them were begun by the commands in `BEGUN`, on the data of `stored/version1`, and
the sweep with the flags in `TINY`. So were the run and the sweep of `own/mine.py`, by ffbdbab.
"""

import json
import runpy
import shutil
from pathlib import Path

import pytest

from common import cli, sweep
from common.config import flatten, overridden
from common.data.load import load_dataset
from common.errors import InputError
from common.fields import RESULT_NEUTRAL_FIELDS
from common.runs import recipes, workdir
from common.sweeps import record as sweep_record
from common.sweeps.plan import make_plan
from tests import tiny
from tests.runs.outputs import losses

STORED = Path(__file__).with_name("stored")
COTEL = tiny.METHODS["cotel"]
TINY = (
    "data.name=custom data.root=data data.word_vectors= model.dim=8 model.heads=2 "
    "data.num_clips=12 train.batch_size=8"
)
# The release, and the flags beside train.epochs=1.
BEGUN = {
    "custom": ("25be9de", "recipe=paper data.root=data model.dim=8 data.num_clips=32"),
    "tacos": ("ffbdbab", TINY),
}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(STORED / "version1.tar.xz", folder, filter="data")
    shutil.unpack_archive(STORED / "shipped/releases.tar.xz", folder, filter="data")
    shutil.unpack_archive(STORED / "shipped/own_recipe.tar.xz", folder, filter="data")
    return folder


def configs_of(released, release):
    return json.loads((released / release / "configs.json").read_text())


def changes(method, config, record):
    """The fields for which the run would be refused."""
    begun = flatten(workdir.stored_config(record, method.default_config()))
    resumed = flatten(workdir.as_begun(config, record, method.default_config()))
    return {name for name in begun if begun[name] != resumed[name]} - RESULT_NEUTRAL_FIELDS


@pytest.mark.parametrize("release", ["25be9de", "ffbdbab"])
def test_every_released_config_resumes_with_every_recipe(released, release):
    records = configs_of(released, release)
    assert len(records) >= 30
    for key, record in records.items():
        file, _, recipe = key.partition(" ")
        method = tiny.METHODS[record["method"]]
        today = method.load_config(f"configs/{file}", {"recipe": recipe} if recipe else {})
        assert not changes(method, today, record), key


@pytest.mark.parametrize(
    ("release", "key", "flags"),
    [
        ("25be9de", "custom.py paper", {"model.dim": 64}),
        ("25be9de", "custom.py paper", {"model.dim": 64, "data.num_clips": 64}),
        ("25be9de", "charades_sta.py paper", {"model.dim": 64, "data.num_clips": 64}),
        ("25be9de", "tacos.py paper", {"model.sentence_attention": "product"}),
        ("25be9de", "tacos.py paper", {"model.clip_attention_dropout": 0.0}),
        ("ffbdbab", "tacos.py paper", {"loss.sigma": 0.04}),
    ],
)
def test_a_flag_with_todays_value_is_not_taken_back(released, release, key, flags):
    given = COTEL.load_config(f"configs/{key.split()[0]}", {"recipe": "paper", **flags})
    assert changes(COTEL, given, configs_of(released, release)[key]) == set(flags)


def test_a_flag_that_began_the_run_is_still_needed(released):
    record = configs_of(released, "ffbdbab")["tacos.py paper"]
    record["loss"]["sigma"] = 0.1
    assert changes(COTEL, COTEL.load_config("configs/tacos.py"), record) == {"loss.sigma"}


def test_a_run_of_today_is_not_taken_for_a_released_one():
    record = COTEL.load_config("configs/tacos.py", {"loss.sigma": 0.2}).to_dict()
    assert changes(COTEL, COTEL.load_config("configs/tacos.py"), record) == {"loss.sigma"}


@pytest.mark.parametrize(
    ("program", "changed"),
    [
        ("from configs.tacos import get_config", set()),
        ("get_config = lambda: load_config('configs/tacos.py')", set()),
        ("get_config = lambda: load_config('configs/tacos.py', {'loss.sigma': 1})", {"loss.sigma"}),
        ("get_config = lambda: load_config('configs/tacos.py', {'model.dim': 64})", {"model.dim"}),
    ],
)
def test_a_users_file_may_build_on_a_shipped_one(released, tmp_path, program, changed):
    (tmp_path / "mine.py").write_text(f"from common.api import load_config\n{program}\n")
    record = configs_of(released, "ffbdbab")["tacos.py paper"]
    assert changes(COTEL, COTEL.load_config(tmp_path / "mine.py"), record) == changed


def test_an_edit_of_a_users_copy_is_shown_even_if_it_has_todays_values(released, tmp_path):
    copy = (tiny.REPOSITORY / "configs/custom.py").read_text().replace("heads=4", "heads=2 * 2")
    (tmp_path / "custom.py").write_text(copy)
    given = COTEL.load_config(tmp_path / "custom.py", {"recipe": "paper"})
    found = changes(COTEL, given, configs_of(released, "25be9de")["custom.py paper"])
    assert {"model.dim", "data.num_clips", "train.learning_rate"} <= found


def test_a_users_recipe_keeps_its_own_default_where_a_shipped_file_now_has_a_value(released):
    method = tiny.METHODS["ccl"].extend("mine", "Mine", defaults={"data.max_sentences": 12})
    record = configs_of(released, "ffbdbab")["ccl_tacos.py paper"] | {"recipe": "mine"}
    record["data"]["max_sentences"] = 12
    assert not changes(method, method.load_config("configs/ccl_tacos.py"), record)


@pytest.mark.parametrize(
    ("file", "own"),
    [("tacos.py", {"train.epochs": 3}), ("ccl_charades_cd.py", {"data.num_clips": 40})],
)
def test_a_users_recipe_keeps_a_value_that_a_shipped_file_no_longer_sets(released, file, own):
    record = configs_of(released, "ffbdbab")[f"{file} best"] | {"recipe": "mine"}
    method = tiny.METHODS[record["method"]].extend("mine", "Mine", "best", own)
    assert not changes(method, method.load_config(f"configs/{file}"), record)


@pytest.mark.slow
@pytest.mark.parametrize("name", BEGUN)
def test_the_command_that_began_a_run_trains_it_on(released, name, monkeypatch, messages):
    release, flags = BEGUN[name]
    monkeypatch.chdir(released)
    folder = released / release / name
    begun, first_losses = flatten(workdir.read_record(folder)), list(losses(folder))
    for epochs in (2, 3):
        given = [f"--config.{flag}" for flag in (*flags.split(), f"train.epochs={epochs}")]
        argv = [f"--config=configs/{name}.py", f"--workdir={folder}", *given]
        cli.main(COTEL, argv=argv)
    assert len(losses(folder)) == 3 * len(first_losses) and losses(folder)[0] == first_losses[0]
    now = flatten(workdir.read_record(folder))
    settings = {n for n in begun if n.split(".")[0] not in workdir.FACTS} - RESULT_NEUTRAL_FIELDS
    assert {n for n in settings if now[n] != begun[n]} == {"train.epochs"}


@pytest.mark.slow
def test_the_command_that_began_a_sweep_trains_it_on_and_adds_seeds(released, monkeypatch):
    monkeypatch.chdir(released)
    start = ["--config=ffbdbab/rows.py", "--workdir=ffbdbab/sweep"]
    start += [f"--config.{flag}" for flag in TINY.split()]
    sweep.main([*start, "--config.train.epochs=2"])
    sweep.main([*start, "--config.train.epochs=2", "--seeds=0,1"])
    trials = [workdir.read_record(path) for path in sorted(Path("ffbdbab/sweep/trials").iterdir())]
    assert sorted(trial["loss"]["sigma"] for trial in trials) == [0.2, 0.2, 0.5, 0.5]
    assert {(t["proposals"]["widths"][0], t["train"]["epochs"]) for t in trials} == {(0.01, 2)}


@pytest.mark.slow
def test_work_that_began_with_the_files_values_over_a_recipes_keeps_them(released, monkeypatch):
    def weights(folder):
        record = workdir.read_record(Path(folder))
        return *(record["loss"][x] for x in ("intra", "inter", "sigma")), record["train"]["epochs"]

    monkeypatch.chdir(released)
    method, flags = runpy.run_path("own/mine.py")["METHOD"], [f"--config.{x}" for x in TINY.split()]
    for epochs, file in ((2, "configs/tacos.py"), (3, "own/mine.py")):
        more = [f"--config={file}", f"--config.train.epochs={epochs}"]
        cli.main(method, argv=["--workdir=own/run", *flags, *more], config="own/mine.py")
        assert weights("own/run") == (0.1, 1, 0.2, epochs)
    more = ["--config=own/mine.py", "--config.train.epochs=2", "--seeds=0,1"]
    sweep.main(["--workdir=own/sweep", *flags, *more])
    assert [*map(weights, Path("own/sweep/trials").iterdir())] == [(0.1, 1, 0.2, 2)] * 4


def test_a_run_of_today_does_not_take_the_files_value_over_its_recipes():
    method = COTEL.extend("mine", "Mine", defaults={"loss.intra": 0.0})
    record = method.load_config("configs/tacos.py", {"loss.intra": 0.1}).to_dict()
    assert changes(method, method.load_config("configs/tacos.py"), record) == {"loss.intra"}


def test_a_sweeps_flag_with_todays_value_is_not_taken_back(released):
    before = sweep_record.read(released / "ffbdbab/sweep")
    widths = COTEL.load_config("configs/tacos.py").proposals.widths
    plan = make_plan(released / "ffbdbab/rows.py", {"proposals.widths": widths})
    base = sweep_record.as_begun(plan, before).base
    assert (base["proposals.widths"], base["loss.sigma"]) == (widths, 0.2)


PROGRAM = """\
from common.api import load_config
def get_config():
    return load_config("configs/demo.py", {{"loss.tau": {tau}, "train.epochs": 3}})
"""


@pytest.fixture
def own_run(tmp_path):
    """A program's own config file, and the folder of a run that it began with one flag."""
    file, folder = tmp_path / "mine.py", tmp_path / "run"
    file.write_text(PROGRAM.format(tau=0.2))
    folder.mkdir()
    config = recipes.command_config(COTEL, file, {"train.epochs": 5})
    record = config.to_dict() | {"format_version": 1}
    (folder / "config.json").write_text(json.dumps(record))
    (folder / "results.json").write_text("{}")
    return file, folder


def test_a_program_resumes_by_its_folder_alone_until_its_config_is_edited(own_run):
    file, folder = own_run
    config = recipes.resumed_config(COTEL, folder, {}, file)
    assert config.train.epochs == 5 and workdir.check_config(folder, config, COTEL.default_config())
    file.write_text(PROGRAM.format(tau=0.3))
    config = recipes.resumed_config(COTEL, folder, {}, file)
    with pytest.raises(InputError, match=r"another config:\n  loss.tau: 0.2 there, 0.3 now\nPut"):
        workdir.check_config(folder, config, COTEL.default_config())


def test_a_program_resumes_where_its_config_file_is_not_found(own_run):
    file, folder = own_run
    file.unlink()
    assert recipes.resumed_config(COTEL, folder, {}, file).loss.tau == 0.2


def test_a_programs_config_is_not_held_against_a_run_of_another_file(own_run):
    file, folder = own_run
    other = file.with_name("other.py")
    other.write_text(PROGRAM.format(tau=0.3))
    assert recipes.resumed_config(COTEL, folder, {}, other).loss.tau == 0.2


def test_a_released_run_whose_flags_are_unknown_goes_on_and_shows_the_difference(own_run, messages):
    file, folder = own_run
    record = workdir.read_record(folder)
    del record["origin"]
    (folder / "config.json").write_text(json.dumps(record))
    file.write_text(PROGRAM.format(tau=0.3))
    assert recipes.resumed_config(COTEL, folder, {}, file).loss.tau == 0.2
    assert "loss.tau: 0.2 there, 0.3 in the file" in messages.text


def test_a_change_that_a_program_made_in_python_is_not_taken_for_an_edit(own_run):
    file, folder = own_run
    record = overridden(COTEL.load_config(file), {"loss.tau": 0.7}).to_dict()
    (folder / "config.json").write_text(json.dumps(record | {"format_version": 1}))
    assert recipes.resumed_config(COTEL, folder, {}, file).loss.tau == 0.7


@pytest.mark.parametrize("release", ["25be9de", "ffbdbab"])
def test_a_stored_run_is_not_warned_of_fields_that_it_never_set(released, release, messages):
    stored = configs_of(released, release)["custom.py paper"]
    given = {"recipe": "paper", "data.root": str(released / "data")}
    config = workdir.as_begun(COTEL.load_config("configs/custom.py", given), stored)
    dataset = load_dataset(config.data)
    recipes.for_the_data(COTEL, config, dataset)
    assert not config.matching.whitening and "does not read" not in messages.text
    recipes.for_the_data(COTEL, overridden(config, {"matching.tau": 0.5}), dataset)
    assert "does not read matching.tau\n" in messages.text
