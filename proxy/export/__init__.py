"""A logged conversation in other forms: pi's session files in and out, Markdown, and a request to leave with."""
