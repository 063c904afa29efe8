"""The session files of the pi coding agent: their records, and the way from them into the log.

A record is one line of such a file. What pi has no field for goes under a record's `tailfold` key, or into a `custom`
record; pi passes over both. The way out of the log is in `export/pi_export.py`.
"""
