"""What a real, small model does with the proxy's view: `python -m tests.benchmarks.next_call`.

docs/real-model.md has the method and the figures.
"""
