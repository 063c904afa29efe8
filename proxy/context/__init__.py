"""Every decision, as pure functions of one frozen value. No I/O and no async; time and prices are arguments.

`situation.py` holds all that a decision may look at. `plan.py` says what to do before an attempt, `shrink.py` how to
make a request smaller, and `judge.py` what an attempt's outcome means. They return actions, verdicts and lessons, and
whoever calls them carries those out. The other modules are their parts. The prompts are package data, read once.
"""
