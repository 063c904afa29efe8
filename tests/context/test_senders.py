"""Who is behind a message in the user's role."""

from proxy.context.origins import newest_user_message, request_depth
from proxy.context.quotes import client_pieces
from proxy.protocols.portable import user_message
from tests.rig import prose
from tests.situations import folded, going_on, image, reminder, says, shown, situation, stubbed, use, work

USER, TOOL = ("user", "user-message"), ("tool", "")
NOTE, SKILL, MIXED = (("instructions", label) for label in ("agent-note", "skill", "kept"))
XML, FENCE = "<read_file>\n<path>a.py</path>\n</read_file>", "Run it:\n```bash\nls\n```"
OUTPUTS = [
    "[read_file for 'a.py'] Result:\nimport os",
    "Observation: 3",
    "Call id: 7\nObservation: 3",
    "<returncode>0</returncode>",
    "EXECUTION RESULT of [bash]: 3",
    "exitcode: 0 (execution succeeded)",
    "New Terminal Output:\n3",
    "Command output: 3",
    "Exit code 1",
]

# The model's answer, the messages after it, and what the last of them is.
ROWS = [
    *[(FENCE, [output], TOOL) for output in OUTPUTS],
    *[("It is fine.", [output], USER) for output in OUTPUTS],
    (FENCE, ["No, leave that folder alone."], USER),
    (XML, ["import os"], TOOL),
    ('<tool_call>{"name": "ls"}</tool_call>', ["a.py"], TOOL),
    ("Thought: look.\nAction: ls\nAction Input: .", ["a.py"], TOOL),
    ("Action: ls\nAction Input: .\nFinal Answer: one file.", ["Now delete it."], USER),
    ("<final_report><total>3</total></final_report>", ["Redo it in euros."], USER),
    ("<attempt_completion><result>Done</result></attempt_completion>", ["Not yet."], USER),
    (XML, ["import os", "Stop, that is the wrong file."], USER),
    (XML, ["import os", "Observation: and more"], TOOL),
    (XML, ["[read_file] Result:\nimport os\n<feedback>Not that one.</feedback>"], MIXED),
    (FENCE, ["[ask_followup_question for 'Which?'] Result:\n<answer>Blue.</answer>"], USER),
    ("Looking.", [">>> 3 rows"], TOOL),
    ("Hm.", ["Base directory for this skill: /s\n\nSteps."], SKILL),
    ("Hm.", ["<skill>\nSteps.\n</skill>"], SKILL),
    ("Hm.", ["# AGENTS.md instructions for /work\n\nRules."], ("instructions", "rules-file")),
    *[
        ("Hm.", [f"<{tag}>Text.</{tag}>"], NOTE)
        for tag in ("environment_context", "subagent_notification", "task-notification", "bash-stdout")
    ],
    ("Hm.", ["<local-command-stdout>Text.</local-command-stdout>"], NOTE),
    ("Hm.", ["<bash-stdout>3</bash-stdout>\nWhy three?"], USER),
    ("Hm.", ["Attached image(s) from tool result:"], TOOL),
    ("Hm.", ["Attached media from tool result:"], TOOL),
    ("Hm.", ["Attached media from tool result: what does that mean?"], USER),
]


def last_sender(protocol, messages):
    now = situation(messages, protocol, settings={"origins": {"output_patterns": [">>> "]}})
    piece = client_pieces(protocol, now.view, now.policy)[-1]
    return piece.origin, piece.label


def test_each_message_has_its_sender(protocol):
    for answer, following, expected in ROWS:
        messages = [*says(protocol, answer), *map(protocol.user, following)]
        assert last_sender(protocol, messages) == expected, (answer, following)


def test_a_system_message_between_a_call_and_its_output_changes_nothing(protocol):
    aside = protocol.message({"role": "system", "content": "Be brief."})
    assert last_sender(protocol, [*says(protocol, XML), aside, protocol.user("import os")]) == TOOL


def test_what_follows_a_real_result_is_the_users(protocol):
    step = use(protocol, "bash", {"command": "ls"}, said=FENCE)
    assert last_sender(protocol, [*step, protocol.user("Output: only JSON from now on.")]) == USER


def test_output_that_a_user_pastes_to_a_model_with_real_tools_is_the_users(protocol):
    pasted = f"Output:\n{prose(900)}\nSo never use sudo here."
    now = folded(situation([*work(9, protocol=protocol), *says(protocol, "Hm."), protocol.user("How?")], protocol))
    now = going_on(now, [*says(protocol, FENCE), protocol.user(pasted), *says(protocol, "Oh."), protocol.user("So?")])
    assert pasted in shown(stubbed(now)) and pasted in shown(folded(now))


def test_a_note_that_is_joined_to_the_users_words_leaves_them_the_users(protocol):
    assert last_sender(protocol, [user_message(protocol, ["<bash-stdout>3</bash-stdout>", "Why three?"])]) == USER


def test_the_current_request_is_the_latest_that_the_user_typed_or_attached(protocol):
    opening = [*says(protocol, "Show me."), user_message(protocol, [image(protocol)])]
    later = [
        *use(protocol, "look", {}, media=(image(protocol, "B"),)),
        *says(protocol, "Hm."),
        protocol.user("<task-notification>Built.</task-notification>"),
        protocol.user(reminder("Mind the time.")),
        *says(protocol, XML),
        protocol.user("import os"),
    ]
    now = situation([*opening, *later], protocol)
    assert request_depth(now.view, now.policy) == 2
    assert "Mind the time." in newest_user_message(now.view, now.policy).source.text
