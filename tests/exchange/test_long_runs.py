from tests.rig import RULE


async def test_a_conversation_of_many_windows_keeps_getting_answers(start, protocol, stream):
    rig = await start(window=12_000)
    agent = rig.agent(protocol, stream)
    await rig.work(agent, 30, thinking="The next file.")
    await rig.talk(agent, 30)
    assert RULE in rig.view
    assert rig.provider.overflows == 1
    assert {edit.kind for edit in rig.edits()} >= {"fold", "compaction"}
    assert len(rig.store.conversations()) == 1
