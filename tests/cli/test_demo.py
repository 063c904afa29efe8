from tests.cli.serving import run


async def test_the_demo_outgrows_its_window_and_loses_nothing():
    status, output = await run("demo")
    assert status == 0
    for line in ("overflow", "fold", "compaction", "all answered", "word for word: yes", "came back exactly: yes"):
        assert line in output
