import json

import pytest

from proxy.events import Events, Handled


def handled(model="m", status=200, **more):
    return Handled(upstream="http://provider.test/v1", status=status, seconds=0.1, model=model, **more)


def models_counted(events):
    return {key[2] for key in events.counts if key[0] == "exchange"}


@pytest.mark.parametrize(
    ("model", "status", "label"),
    [
        ("org/model-4.1:8b[1m]", 200, "org/model-4.1:8b[1m]"),
        ("busy", 429, "busy"),
        ("broken", 500, "broken"),
        ("unknown", 404, "other"),
        ("a stranger's words", 200, "other"),
        ("x" * 201, 200, "other"),
    ],
)
def test_a_model_becomes_a_label_if_it_is_a_name_that_the_upstream_did_not_refuse(model, status, label):
    events = Events()
    events.exchange(handled(model, status))
    assert models_counted(events) == {label}


def test_labels_and_failures_are_bounded():
    events = Events()
    for number in range(200):
        events.exchange(handled(f"m{number}", 500), f"error {number}")
    assert len(models_counted(events)) == 51
    assert [one["error"] for one in events.failures] == [f"error {number}" for number in range(150, 200)]


@pytest.mark.parametrize(
    ("status", "stop", "level"),
    [(200, "end", "info"), (499, "aborted", "info"), (429, "error", "warning"), (200, "error", "warning")],
)
def test_a_failure_is_a_warning_whose_message_stays_out_of_the_log(logged, status, stop, level):
    events = Events()
    with events.listening() as heard:
        events.exchange(handled("half \ud83d" + "x" * 5000, status, stop=stop), "it quotes the user")
    line = json.loads(logged.getvalue())
    assert (line["event"], line["level"], line["status"], len(line["model"])) == ("exchange", level, status, 200)
    assert heard.get_nowait()["status"] == status
    assert "quotes" not in logged.getvalue()
    assert len(events.failures) == (level == "warning")
