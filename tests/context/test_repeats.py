import pytest

from proxy.context.layout import layout_of
from proxy.context.repeats import repeated_calls
from proxy.context.view import build_view
from proxy.log.edits import Edit, Fold, Prune
from proxy.log.history import identify
from proxy.protocols import PROTOCOLS
from tests.histories import step

FILE = "\n".join(f"{line}: a line of the file" for line in range(100))
READ, GREP = (FILE, "read", {"path": "a.py"}), (FILE, "bash", {"command": "grep -n line a.py"})
EDIT, OTHER_EDIT = ("Done.", "edit", {"path": "a.py"}), ("Done.", "edit", {"path": "b.py"})
IDLE = ("ok", "bash", {"command": "true"})
every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)


def view_of(protocol, gone, later, *, by_cut=False, edited_at=None, kept=()):
    """The results of the steps in `gone` leave the view, and then those in `later` are taken."""
    messages = [protocol.user("Begin.")]
    for result, name, arguments in (*gone, *later):
        messages += step(protocol, result, name, **arguments)
    history, end = identify("root", messages), 2 * len(gone)
    stubs = {depth: {history.at(depth).parts[0].key: "[pruned]"} for depth in range(2, end + 1, 2)}
    change = Fold(end + 1, (), kept=kept) if by_cut else Prune(stubs, end + 1)
    depth = edited_at or end
    edit = Edit("e", history.ids[depth], depth, "", 0, 0.0, "test", change)
    return build_view(protocol, history, layout_of([edit]))


CASES = {
    "a read of the same file": ([READ], [READ], 1),
    "a read of a part of it": ([READ], [(FILE[400:1200], "read", {"path": "a.py", "offset": 20})], 1),
    "a part that was never read": ([(FILE[:600], *READ[1:])], [(FILE[900:], "read", {"path": "a.py", "offset": 9})], 0),
    "a read of a file that was modified": ([READ], [EDIT, IDLE, READ], 0),
    "a read after a change to another file": ([READ], [OTHER_EDIT, READ], 1),
    "a third read, while the second is in view": ([READ], [READ, READ], 1),
    "a read long afterwards": ([READ, *[IDLE] * 70], [IDLE, READ], 1),
    "a file that was modified long ago": ([READ, *[IDLE] * 30, EDIT, *[IDLE] * 40], [READ], 0),
    "the same command with the same output": ([GREP], [GREP], 1),
    "the same command with other output": ([GREP], [(FILE + "!", *GREP[1:])], 0),
    "a check that follows a change": ([GREP], [OTHER_EDIT, GREP], 0),
    "a short result": ([IDLE], [IDLE], 0),
    "a new call": ([READ], [(FILE, "read", {"path": "b.py"})], 0),
}


@every_protocol
@pytest.mark.parametrize("by_cut", [False, True])
@pytest.mark.parametrize(("gone", "later", "expected"), CASES.values(), ids=CASES)
def test_what_counts_as_a_repeat(protocol, by_cut, gone, later, expected):
    assert len(repeated_calls(view_of(protocol, gone, later, by_cut=by_cut), 0)) == expected


@every_protocol
def test_a_repeat_names_both_results_and_older_calls_are_left_out(protocol):
    view = view_of(protocol, [READ], [READ, IDLE])
    assert [(one.depth, one.earlier) for one in repeated_calls(view, 3)] == [(4, 2)]
    assert not repeated_calls(view, 4)


@every_protocol
def test_a_call_made_while_the_result_was_still_in_view_is_no_repeat(protocol):
    assert not repeated_calls(view_of(protocol, [READ], [READ], edited_at=4), 0)


@every_protocol
def test_a_step_that_a_fold_keeps_has_not_left_the_view(protocol):
    assert not repeated_calls(view_of(protocol, [READ], [READ], by_cut=True, kept=(1, 2)), 0)
