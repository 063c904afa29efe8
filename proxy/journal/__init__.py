"""A request's place in the log: reading its body, finding the conversation that it continues, and appending to it.

Nothing here decides what the model sees. It caches what the store has, and owes the store what it could not take.
"""
