import json

import attrs
import pytest

from headrace.gpu.compiler import tuning_file
from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.driver.devices import select_device
from headrace.graph.ops.products import MatMul
from headrace.stages.execution import tuning
from headrace.stages.execution.settings import ExecutionSettings
from tests.gpu.ops.packing import Cases
from tests.gpu.plans import launches_of

VERSION_1 = '{"version": 1, "device": "any", "driver": "any", "choices": {"cpu float32 rows=8": "6x4"}}'


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv(tuning_file.FOLDER_VARIABLE, str(tmp_path))
    return tuning_file.tuning_path(select_device())


def product():
    cases = Cases()
    cases.keep("y", cases.apply(MatMul(), cases.variable(24, 32), cases.weights(32, 48)))
    return cases.graph()


def test_a_file_of_version_1_opens_and_keeps_its_choices(path):
    path.write_text(VERSION_1)
    tuning_file.add_choices(select_device(), {"new": "1"})
    assert tuning_file.read_choices(select_device()) == {"cpu float32 rows=8": "6x4", "new": "1"}
    assert [each.name for each in path.parent.iterdir()] == [path.name]


@pytest.mark.parametrize(
    "text", ["", VERSION_1[:50], "[]", "[" * 10**5, VERSION_1.replace("1,", "2,")], ids=len
)
def test_a_damaged_file_is_reported_ignored_and_kept(path, text, caplog):
    path.write_text(text)
    assert tuning_file.read_choices(select_device()) == {}
    assert "tuning file ignored" in caplog.text
    tuning_file.add_choices(select_device(), {"new": "1"})
    assert json.loads(path.read_text())["choices"] == {"new": "1"}
    assert path.with_suffix(".ignored").read_text() == text


def test_a_stored_variant_is_used_and_an_unknown_one_is_not(path):
    def choice():
        return launches_of(product(), choices=None)[-1].choices[0]

    default = choice()
    for stored, expected in [(default.variants[1],) * 2, ("); junk", default.variants[0])]:
        tuning_file.add_choices(select_device(), {default.layer: stored})
        assert choice().chosen == expected


def test_a_variant_with_a_wrong_answer_is_never_chosen(monkeypatch, caplog):
    launch = Lowering.launch

    def skipping_most_work(self, template, **arguments):
        launch(self, template, **arguments)
        made = self.launches[-1]
        if any(choice.chosen != choice.variants[0] for choice in made.choices):
            self.launches[-1] = attrs.evolve(made, work_groups=lambda frames: 1)

    monkeypatch.setattr(Lowering, "launch", skipping_most_work)
    monkeypatch.setattr(tuning, "_SECONDS_TO_TIME", 0.01)
    tuner = tuning.Tuner(product(), ExecutionSettings(batch=16, precision="fp32"))
    tuner.rounds = 2
    tuner.search(600, lambda: None)
    (default,) = launches_of(product(), batch=16)[-1].choices
    assert tuner.conclude()[0] == {default.layer: default.chosen}
    assert caplog.text.count("variants rejected") == 2
