"""The session files of the pi coding agent: `exporting` writes them, and `importing` takes them into the log.

A record is one line of such a file. What pi has no field for goes under a record's `tailfold` key, or into a `custom`
record; pi passes over both.
"""
