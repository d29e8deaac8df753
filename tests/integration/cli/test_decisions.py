"""`approve` and `deny`."""

import asyncio
import sys
from pathlib import Path

import pytest

from tests import boards
from tests.integration.cli.desk import NAME

pytestmark = pytest.mark.timeout(120)


async def test_approve_shows_the_case_asks_and_names_exactly_that_action(desk):
    incident = await desk.incident(boards.degraded(boards.awaiting()))
    run = await desk.start("approve", NAME, "--ticket", "OPS-7", terminal=True)
    await run.prints("[y/N]")
    for part in ("OOMKilled", "+      memory: 256Mi", boards.COMMAND, "back to 32Mi", "Helm", "revision 4", "refused"):
        assert part in run.out
    assert not await desk.approvals()
    run.types("y\n")
    approval = await desk.answer(True, "Going ahead.")
    assert "Going ahead." in (await run.ends()).out
    assert approval["metadata"]["name"] == f"{NAME}-{boards.action().id[:10]}"
    assert approval["metadata"]["ownerReferences"][0]["uid"] == incident["metadata"]["uid"]
    assert approval["spec"] == {
        "incident": NAME,
        "incidentUID": incident["metadata"]["uid"],
        "action": boards.action().id,
        "target": {"kind": "Deployment", "name": "checkout"},
        "decision": "Approve",
        "approver": "oncall",
        "groups": ["system:masters", "system:authenticated"],
        "ticket": "OPS-7",
        "validFor": "10m",
    }
    assert "oncall already approved" in (await desk.run("deny", NAME, code=1)).err


async def test_nothing_is_approved_without_a_yes_to_the_pending_action(desk):
    board = boards.awaiting()
    board.action.undo = None
    await desk.incident(board)
    declined, overtaken = [await desk.start("approve", NAME, terminal=True) for _ in range(2)]
    unasked, pinned = await asyncio.gather(
        desk.run("approve", NAME, code=1), desk.run("approve", NAME, "--yes", "--action", "ffff", code=1)
    )
    assert "cannot take this change back" in unasked.out
    assert f"--yes --action {board.action.id[:10]}" in unasked.err
    assert "not 'ffff'" in pinned.err
    await declined.prints("[y/N]")
    declined.types("\n")
    await declined.ends(1)
    await overtaken.prints("[y/N]")
    board.actions = [*board.actions, boards.action("1Gi")]
    await desk.write(board)
    overtaken.types("y\n")
    assert "The plan changed" in (await overtaken.ends(1)).out
    assert not await desk.approvals()


async def test_a_rejected_approval_fails_and_leaves_room_for_another(desk):
    name = "n" * 241 + ".long"
    await desk.incident(boards.awaiting(), name)
    run = await desk.start("approve", name, "--yes", "--action", boards.action().id[:6])
    await desk.answer(False, "it has expired")
    assert "it has expired" in (await run.ends(1)).err
    run = await desk.start("deny", name, "--comment", "not now")
    second = await desk.answer(True, "Denied.")
    await run.ends()
    assert (second["spec"]["decision"], second["spec"]["comment"]) == ("Deny", "not now")


async def test_a_silent_operator_gives_a_note(desk):
    await desk.incident(boards.awaiting())
    brief = "import watchbill_cli.approvals as d, watchbill_cli.main as m; d.ANSWER_WAIT = 0.2; m.main()"
    run = await desk.run("-c", brief, "approve", NAME, "--yes", program=Path(sys.executable).name)
    assert "no word came from the operator" in run.err
    assert len(await desk.approvals()) == 1
