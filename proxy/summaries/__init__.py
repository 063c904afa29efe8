"""Writing summaries: the one kind of background job, the model that is asked, and a user's hooks.

A job gets a snapshot of the situation and returns a draft. Whether to start one or use one is decided in `context/`.
"""
