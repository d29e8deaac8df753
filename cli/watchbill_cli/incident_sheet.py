"""An incident on one screen: as much of its board as fits, with what is doubtful first and what to do last."""

from collections import Counter
from collections.abc import Iterator

from watchbill.board.actions import ActionState
from watchbill.board.deliveries import DeliveryState
from watchbill.board.status import Board, Phase
from watchbill.model import Json, now
from watchbill.redaction import clean
from watchbill.report import STATES, finding, no_cause, recheck
from watchbill.resources.incident import FINALIZER, Incident
from watchbill_cli import board_rows, incidents, terminal
from watchbill_cli.board_rows import labelled
from watchbill_cli.flags import Flags
from watchbill_cli.terminal import Row, Screen, command_row

# (items of each list, lines of each item), from the whole board down to a line for each part.
DETAIL = [(None, None), (5, 4), (3, 3), (3, 2), (2, 2), (2, 1), (1, 1)]
# Where even that is too much, these go, in this order. A command is never cut, so a long one goes whole.
SPARE = [
    "Tokens",
    "Other",
    "Joins",
    "Checked",
    "Owners",
    "Linked",
    "Command",
    "Alerts",
    "Evidence",
    "Advice",
    "Verdict",
    "Recheck",
]


def lines(raw: Json, flags: Flags, screen: Screen) -> list[str]:
    incident = incidents.parse(raw, flags)
    board = incident.status
    verbs = ["approve", "deny"] if board.phase is Phase.AWAITING_APPROVAL else ["report" if board.ended else "watch"]
    following = [command_row("" if n else "Next", incidents.command_for(raw, flags, v)) for n, v in enumerate(verbs)]
    following[:0] = _deletion(incident, flags)
    for items, length, spared in [*((*each, 0) for each in DETAIL), *((1, 1, n + 1) for n in range(len(SPARE)))]:
        rows, cautions = list(_rows(incident, items)), [*board_rows.cautions(board, items), *_unsent(board, items)]
        gone = [label for label in SPARE[:spared] if any(row.label == label for row in rows)]
        gap = Row("Left out", f"{', '.join(gone)}. Add `| less` for all.", "faint") if gone else Row("", "")
        painted = [
            _headline(incident, incidents.age(raw), screen),
            # One line seldom says what is in doubt, so these keep two while lesser rows can go.
            *screen.sheet(cautions, length and max(length, 1 if "Alerts" in SPARE[:spared] else 2)),
            *screen.sheet([Row("", ""), *(row for row in rows if row.label not in gone)], length),
            *screen.sheet([gap, *following]),
        ]
        if screen.plain or screen.fits(painted):
            break
    return painted


def _deletion(incident: Incident, flags: Flags) -> list[Row]:
    meta = incident.metadata
    if not meta.deletion_timestamp or FINALIZER not in meta.finalizers:
        return []
    patch = "patch", "incident", meta.name, "--type=merge", "-p", '{"metadata":{"finalizers":null}}'
    return [
        Row(
            "Deleting",
            "It goes once its change is verified or undone. To skip that, or if Watchbill is gone:",
            "caution",
        ),
        command_row("", flags.command(*patch, namespace=meta.namespace, program="kubectl")),
    ]


def _headline(incident: Incident, age: float, screen: Screen) -> str:
    board, meta = incident.status, incident.metadata
    phase = f"{board.phase} ({board.reason})" if board.reason else board.phase or "Pending"
    parts = [
        screen.paint(f"{meta.namespace}/{meta.name}", "strong"),
        screen.paint(phase, terminal.PHASE_STYLES.get(board.phase or "", "")),
        board.triage.severity if board.triage else incident.spec.severity,
        f"opened {incidents.span(age)} ago",
    ]
    return "  ".join(filter(None, parts))


def _rows(incident: Incident, most: int | None) -> Iterator[Row]:
    board = incident.status
    yield Row("Symptom", clean(incident.spec.symptom))
    firing_first = sorted(board.alerts, key=lambda alert: not alert.firing)
    yield from labelled("Alerts", list(map(str, firing_first)), most=most, unlisted=board.alerts_not_listed or 0)
    yield from labelled("Owners", board.contacts, most=most)
    if board.message and board.phase is not Phase.AWAITING_APPROVAL:
        yield Row("Ending" if board.ended else "Now", board.message)
    if board.hypotheses:
        best, *others = board.hypotheses
        yield from board_rows.cause(best)
        yield from labelled("Joins", [str(board.correlation)] if board.correlation else [])
        excerpts = [(board_rows.origin(e), e.excerpt.strip().splitlines()) for e in board_rows.cited(board, [best])]
        yield from labelled("Evidence", [f"{origin}: {' | '.join(lines)}" for origin, lines in excerpts], most=most)
        yield from labelled("Other", [finding(other) for other in others], "faint", most)
        if best.advice and (board.phase is Phase.ESCALATED or not board.action):
            yield Row("Advice", best.advice)
    elif board.ended or board.checked:
        yield Row("Cause", no_cause(board))
        yield from labelled("Checked", board.checked, most=most)
    yield from labelled("Linked", list(map(str, board.linked)), most=most)
    yield from _action(board)
    if board.verdict and (seen := recheck(board)):
        yield Row("Recheck", f"{seen}. {board.verdict.reason}")
    elif board.verdict:
        is_earlier = (
            len(board.actions) > 1 and not board.actions[-1].verdict and board.actions[-2].verdict == board.verdict
        )
        effect = f"On the earlier change: {board.verdict.effect}" if is_earlier else board.verdict.effect.capitalize()
        yield Row("Verdict", f"{effect}. {board.verdict.reason}")
    tokens = sum((Counter({stage.role: stage.tokens}) for stage in board.stages), Counter[str]())
    if tokens:
        by_role = ", ".join(f"{role} {count:,}" for role, count in tokens.items())
        yield Row("Tokens", f"{board.usage.tokens:,} of {incident.spec.budget.tokens:,}: {by_role}", "faint")


def _unsent(board: Board, most: int | None) -> list[Row]:
    """Whoever reads this may be the only one who knows. A failure that was made good is left out."""
    latest = {(each.destination, each.event): each for each in board.deliveries}
    texts = [
        f"{each.event} to {each.destination}, {'given up' if each.state is DeliveryState.FAILED else 'still trying'}: "
        f"{each.error}"
        for each in reversed(latest.values())
        if each.state is DeliveryState.FAILED or (each.state is DeliveryState.PENDING and each.error)
    ]
    return labelled("Not sent", texts, "caution", most)


def _action(board: Board) -> Iterator[Row]:
    if not (action := board.action):
        return
    yield Row("Change", action.summary, "strong")
    facts = [f"Risk {action.risk}", "has an undo" if action.undo else "no undo"]
    if board.phase is Phase.AWAITING_APPROVAL and board.approval_due_at:
        facts.append(f"{incidents.span((board.approval_due_at - now()).total_seconds())} left to decide")
    else:
        facts += [STATES[action.state], *([f"decided by {action.grant.approver}"] if action.grant else [])]
    yield Row("", "; ".join(facts))
    if action.state is ActionState.ADVISED:
        yield command_row("Command", action.command)
