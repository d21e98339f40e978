from worker.store.draft import Draft


def fenced_draft(connection, name, hold_ms=0, repairer="a repair"):
    draft = Draft(connection, name, repairer)
    assert draft.claim("")
    draft.fence(hold_ms)
    return draft


def lift(draft):
    draft.fence(60_000)
    assert draft.put_in_place("nothing") == "lifted"
