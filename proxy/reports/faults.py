"""What a report raises when it is asked for something that makes no sense."""


class Unfit(ValueError):
    """What was asked cannot be done. The message says why."""
