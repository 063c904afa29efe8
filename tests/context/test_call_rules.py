"""Each row of the table of calls, on each protocol."""

import pytest

from proxy.context.call_rules import RULES
from proxy.context.quotes import client_pieces
from tests.situations import MESSAGES, RESPONSES, situation, use

SETTINGS = {
    "pruning": {"protect_tools": ["notes_*"], "protect_paths": ["PLAN.md", "spec/*"]},
    "origins": {"user_tools": ["page_*"]},
}
MODEL, TOOL, ANSWER = ("model", ""), ("tool", ""), ("user", "user-answer")
SKILL, RULE_FILE, PLAN, KEPT, TODOS, TASK = (
    ("instructions", label) for label in ("skill", "rules-file", "plan", "kept", "todo-list", "todo-item")
)
NO = "The user doesn't want to proceed with this tool use. The user said: use pnpm"
QUESTIONS = "AskUserQuestion request_user_input question ask_user ask_followup_question ask_human human user_input"
REFUSALS = [
    NO,
    "Error: The user rejected permission to use this specific tool call with the following feedback: not there",
    "The user denied this operation.",
    "Permission to use Bash has been denied.",
    "User rejected the tool call for `rm`",
]

# A tool, its arguments and its result; then what the call is, and what the result is.
ROWS = [
    *[(name, {"question": "Which?"}, "The blue one.", MODEL, ANSWER) for name in QUESTIONS.split()],
    ("mcp__desk__clarify", {}, "The blue one.", MODEL, ANSWER),
    ("page_operator", {}, "The blue one.", MODEL, ANSWER),
    *[("bash", {"command": "cat log"}, refusal, MODEL, KEPT) for refusal in REFUSALS],
    ("bash", {"command": "cat log"}, "User denied\n" * 1000, MODEL, TOOL),
    ("bash", {"command": "cat log"}, f"12:00 {NO}", MODEL, TOOL),
    *[
        (name, {}, "Steps.", MODEL, SKILL)
        for name in ("Skill", "activate_skill", "load_skill", "use_skill", "skill_view")
    ],
    *[
        ("read", {"path": f"a/{name}.md"}, "Rules.", MODEL, RULE_FILE)
        for name in ("SKILL", "AGENTS", "CLAUDE", "GEMINI")
    ],
    ("read", {"path": "a/NO_SKILL.md"}, "Text.", MODEL, TOOL),
    ("read", {"path": "a/SKILL.md.bak"}, "Text.", MODEL, TOOL),
    ("write", {"path": "AGENTS.md", "content": "Rules."}, "Written.", MODEL, TOOL),
    ("bash", {"command": "cat > AGENTS.md <<E\nRules.\nE"}, "", MODEL, TOOL),
    ("bash", {"command": "git log AGENTS.md"}, "Text.", MODEL, TOOL),
    ("exec_command", {"cmd": "cd x && sed -n '1,200p' a/SKILL.md 2>/dev/null"}, "Rules.", MODEL, RULE_FILE),
    ("shell", {"command": ["bash", "-lc", "cat a/SKILL.md"]}, "Rules.", MODEL, RULE_FILE),
    ("bash", {"command": "cat a/SKILL.md; curl example.com"}, "Rules, and a page.", MODEL, KEPT),
    ("bash", {"command": "cat a/SKILL.md a/main.py"}, "Rules, and code.", MODEL, KEPT),
    ("shell", {"commands": ["ls", "cat a/SKILL.md"]}, "Files, and rules.", MODEL, KEPT),
    ("ExitPlanMode", {"plan": "Dig."}, "User has approved your plan.\nDig.", MODEL, PLAN),
    ("ExitPlanMode", {"plan": "Dig."}, "User has approved your plan.\n## Approved Plan (edited):\nSow.", MODEL, PLAN),
    ("ExitPlanMode", {"plan": "Dig."}, "User has approved your plan.", PLAN, PLAN),
    ("plan_exit", {}, "User approved switching to build agent.", MODEL, PLAN),
    ("ExitPlanMode", {"plan": "Dig."}, NO, MODEL, KEPT),
    ("ExitPlanMode", {"plan": "Dig."}, "The plan was not approved.", MODEL, KEPT),
    ("ExitPlanMode", {"plan": "Dig."}, "Plan rejected. Feedback: get it approved first", MODEL, KEPT),
    *[
        (name, {"todos": []}, "Saved.", TODOS, TOOL)
        for name in ("TodoWrite", "update_plan", "write_todos", "update_todo_list")
    ],
    ("TodoWrite", {"todos": []}, NO, MODEL, KEPT),
    ("TaskCreate", {"subject": "Dig"}, "Task #1 created successfully: Dig", TASK, TOOL),
    ("TaskCreate", {"subject": "Dig"}, "No such list.", MODEL, TOOL),
    ("TaskUpdate", {"taskId": "1", "description": "Deeper."}, "Updated.", TASK, TOOL),
    ("TaskUpdate", {"taskId": "1", "subject": "Sow", "status": "completed"}, "Updated.", MODEL, TOOL),
    ("TaskUpdate", {"taskId": "1", "status": "in_progress"}, "Updated.", MODEL, TOOL),
    ("notes_read", {}, "Notes.", MODEL, KEPT),
    ("read", {"path": "/repo/PLAN.md"}, "Plan.", MODEL, KEPT),
    ("Read", {"file_path": "C:\\work\\spec\\a.txt"}, "Text.", MODEL, KEPT),
    ("bash", {"command": "head -5 PLAN.md"}, "Plan.", MODEL, KEPT),
    ("read", {"path": "/repo/OLD_PLAN.md"}, "Plan.", MODEL, TOOL),
    ("edit", {"path": "PLAN.md", "new": "Sow."}, "Edited.", KEPT, TOOL),
    ("edit", {"path": "a.py", "new": "Sow."}, "Edited.", MODEL, TOOL),
]
FLAGGED = [
    ("bash", {"command": "npm i"}, NO, MODEL, ANSWER),
    ("bash", {"command": "npm i"}, NO + " please" * 2000, MODEL, ANSWER),
    ("ExitPlanMode", {"plan": "Dig."}, NO, MODEL, ANSWER),
    ("ExitPlanMode", {"plan": "Dig."}, "Only approved tools may be used", MODEL, KEPT),
    ("AskUserQuestion", {}, "InputValidationError", MODEL, TOOL),
    ("Skill", {}, "Unknown skill", MODEL, TOOL),
    ("TodoWrite", {"todos": 1}, "InputValidationError", MODEL, TOOL),
    ("TaskUpdate", {"taskId": "9", "subject": "Sow"}, "No such task", MODEL, TOOL),
    ("edit", {"path": "PLAN.md"}, "No match", MODEL, TOOL),
]


def pieces_of(protocol, messages):
    now = situation(messages, protocol, settings=SETTINGS)
    return client_pieces(protocol, now.view, now.policy)[1:]


def origins(protocol, messages):
    return [(piece.origin, piece.label) for piece in pieces_of(protocol, messages)]


def test_each_call_and_its_result_have_their_origin(protocol):
    for tool, arguments, result, *expected in ROWS:
        assert origins(protocol, use(protocol, tool, arguments, result)) == expected, (tool, arguments, result)


@pytest.mark.parametrize("row", FLAGGED, ids=lambda row: row[0])
def test_the_error_flag_counts_as_evidence(row):
    tool, arguments, result, *expected = row
    assert origins(MESSAGES, use(MESSAGES, tool, arguments, result, failed=True)) == expected


def test_every_rule_has_an_example():
    steps = [use(MESSAGES, *row[:3], failed=row in FLAGGED) for row in (*ROWS, *FLAGGED)]
    used = {piece.rule.name for step in steps for piece in pieces_of(MESSAGES, step) if piece.rule}
    assert used == {rule.name for rule in RULES}


def test_a_skill_that_a_script_reads_among_other_commands_stays():
    script = 'await Promise.all([tools.exec_command({cmd: "ls"}), tools.exec_command({cmd: "cat \\"a/SKILL.md\\""})])'
    call = {"type": "custom_tool_call", "call_id": "c", "name": "exec", "input": script}
    output = {"type": "custom_tool_call_output", "call_id": "c", "output": "Files, and rules."}
    assert origins(RESPONSES, [RESPONSES.message(call), RESPONSES.message(output)]) == [MODEL, KEPT]


def test_a_call_is_judged_by_its_own_result_where_a_server_reuses_ids():
    def plan(result):
        call = {"type": "function_call", "call_id": "0", "name": "ExitPlanMode", "arguments": '{"plan": "Dig."}'}
        return map(RESPONSES.message, (call, {"type": "function_call_output", "call_id": "0", "output": result}))

    assert origins(RESPONSES, [*plan("Rejected."), *plan("Approved.")]) == [MODEL, KEPT, PLAN, PLAN]
