"""Puts a role's artifact into that role's section of the board, and says what it means for the route."""

from watchbill import gate, report
from watchbill.board.actions import ActionState, Effect, Verdict
from watchbill.board.alerts import MAX_LINKS
from watchbill.board.evidence import Evidence, Subject
from watchbill.board.findings import CONCLUSIVE, Category, Route, Triage
from watchbill.board.status import MAX_EVIDENCE, Board
from watchbill.handoff import Intent
from watchbill.resources.incident import IncidentSpec, Mode
from watchbill.results import Artifact, Diagnosis, Execution, Outcome, Plan, Postmortem
from watchbill_operator.machine import alerts
from watchbill_operator.machine.table import Trigger

Meaning = tuple[Trigger, str]

_NOT_WRITTEN = {
    Outcome.BLOCKED: (Trigger.BLOCKED, ActionState.BLOCKED),
    Outcome.STALE: (Trigger.STALE, ActionState.VOID),
    Outcome.RECOVERED: (Trigger.FAULT_GONE, ActionState.VOID),
    Outcome.NEEDS_APPROVAL: (Trigger.PROPOSED, ActionState.PROPOSED),
    Outcome.EXPIRED: (Trigger.EXPIRED, ActionState.VOID),
    Outcome.BUSY: (Trigger.BUSY, ActionState.VOID),
    Outcome.REFUSED: (Trigger.REFUSED, ActionState.BLOCKED),
}


def absorb(board: Board, spec: IncidentSpec, intent: Intent, artifact: Artifact) -> Meaning:
    match artifact:
        case Triage():
            # Triage counts ready pods, and a service can fail every request with all of them ready.
            if not spec.severity and any(alert.firing and alert.severity == "critical" for alert in board.alerts):
                artifact.severity = "P1" if artifact.severity == "P1" else "P2"
            board.triage = artifact
            return Trigger.TRIAGED, f"{artifact.severity}, {artifact.category}. {artifact.reason}"
        case Diagnosis():
            return _diagnosis(board, artifact)
        case Plan():
            return _plan(board, spec, artifact)
        case Execution():
            return _undo(board, artifact) if intent is Intent.UNDO else _execution(board, artifact)
        case Verdict():
            return _verdict(board, artifact)
        case Postmortem():
            board.report = artifact.markdown
            return Trigger.REVIEWED, board.resolution[1]


def index(board: Board, fresh: list[Evidence], cited: set[str]) -> None:
    """Add evidence. When the index is full the oldest goes, but never a mismatch, and what is cited only after it."""
    everything = [*board.evidence, *fresh]
    by_worth = sorted(everything, key=lambda entry: (entry.subject is Subject.MISMATCH, entry.id in cited))
    kept = {entry.id for entry in by_worth[-MAX_EVIDENCE:]}
    board.evidence = [entry for entry in everything if entry.id in kept][:MAX_EVIDENCE]


def _diagnosis(board: Board, diagnosis: Diagnosis) -> Meaning:
    board.checked = diagnosis.checked
    board.warnings = list(dict.fromkeys([*board.warnings, *diagnosis.warnings]))
    earlier, suspects = board.action, {hypothesis.target for hypothesis in diagnosis.hypotheses}
    if earlier and not earlier.write and not suspects & {finding.target for finding in earlier.findings}:
        # The first diagnosis stays on the board: it is what the postmortem is about.
        return Trigger.FAULT_GONE, "The fault can no longer be seen."
    if diagnosis.hypotheses:
        board.hypotheses, board.correlation = diagnosis.hypotheses, diagnosis.correlation
    best = diagnosis.hypotheses[0] if diagnosis.hypotheses else None
    if board.triage and board.triage.route is Route.ESCALATE:
        found = f"Most likely cause: {report.finding(best)}." if best else "Diagnosis found no cause."
        return Trigger.NEEDS_PERSON, f"{board.triage.reason} {found} Nothing was changed."
    of_alerts = bool(board.intake and board.intake.opened)
    if best and best.confidence >= CONCLUSIVE and (best.explains_symptom or not of_alerts):
        found = f"{best.cause} on {best.target}, confidence {best.confidence:.2f}."
        if link := alerts.recurrence(board):
            board.linked = [link, *board.linked][:MAX_LINKS]
            return (
                Trigger.RECURRED,
                f"{found} {link} The fix did not last, so it is not made again. {best.advice or ''}",
            )
        return Trigger.CAUSE_FOUND, found
    if wrong := gate.mismatches(board.evidence, board.hypotheses):
        return Trigger.BLOCKED, " ".join(wrong)
    if earlier and earlier.write:
        return Trigger.INEFFECTIVE, "The change did not mend it, and a second diagnosis found no other cause."
    if best and best.confidence >= CONCLUSIVE:
        return Trigger.NO_CAUSE, f"Nothing explains the alerts. {best.cause} on {best.target} is not linked to them."
    if best:
        return Trigger.NO_CAUSE, f"No cause is certain enough. The best lead: {best.summary}"
    checked = " ".join(board.checked[:2])
    if not diagnosis.all_clear:
        return Trigger.NO_CAUSE, f"No cause was found, but not everything could be shown to be healthy. {checked}"
    if of_alerts and board.alerts and not board.firing:
        return Trigger.ALERTS_RESOLVED, "Its alerts have resolved, and nothing is failing."
    if board.triage and board.triage.route is Route.DISMISS and not board.firing and not of_alerts:
        if board.triage.category is Category.UNRELATED:
            return Trigger.UNRELATED, f"The symptom describes no fault, and none was found. {checked}"
        return Trigger.NOTHING_WRONG, f"Nothing is failing. {checked}"
    return Trigger.NO_CAUSE, f"Nothing that Watchbill can see explains the symptom. {checked}"


def _plan(board: Board, spec: IncidentSpec, plan: Plan) -> Meaning:
    tried = any(action.write for action in board.actions)
    if plan.action:
        board.actions = [*board.actions, plan.action]
    if plan.outcome is Outcome.PROPOSED and plan.action and spec.mode is not Mode.ADVISE:
        if plan.standing and spec.mode is Mode.AUTO:
            plan.action.state, plan.action.grant = ActionState.APPROVED, plan.standing
            return Trigger.PERMITTED, f"{plan.message} RemediationPolicy {plan.standing.name} allows it."
        unattended = " No RemediationPolicy allows it unattended now." if spec.mode is Mode.AUTO else ""
        return Trigger.PROPOSED, plan.message + unattended
    if plan.outcome in {Outcome.BLOCKED, Outcome.STALE, Outcome.REFUSED}:
        return _NOT_WRITTEN[plan.outcome][0], plan.message
    return Trigger.INEFFECTIVE if tried else Trigger.ADVISED, plan.message


def _execution(board: Board, execution: Execution) -> Meaning:
    action = board.actions[-1]
    if execution.outcome is Outcome.APPLIED and execution.write:
        # An earlier recheck would now read as the verdict on this change.
        board.verdict = None if report.recheck(board) else board.verdict
        action.state, action.write = ActionState.APPLIED, execution.write
        return Trigger.APPLIED, execution.message
    trigger, action.state = _NOT_WRITTEN.get(execution.outcome, _NOT_WRITTEN[Outcome.REFUSED])
    if trigger is Trigger.PROPOSED:
        action.grant = None
    return trigger, execution.message


def _undo(board: Board, execution: Execution) -> Meaning:
    if execution.outcome is not Outcome.APPLIED:
        return Trigger.NOT_UNDONE, f"The change made things worse and was not undone. {execution.message}"
    board.actions[-1].state = ActionState.UNDONE
    return Trigger.UNDONE, f"The change made things worse and was undone. {execution.message}"


def _verdict(board: Board, verdict: Verdict) -> Meaning:
    board.verdict = verdict
    action = board.action if board.action and board.action.write else None
    if action:
        action.verdict = verdict
    message = f"{report.recheck(board) or verdict.effect.capitalize()}: {verdict.reason}"
    if verdict.effect is Effect.EFFECTIVE:
        return Trigger.EFFECTIVE, message
    if verdict.outside_changes:
        return Trigger.OUTSIDE_CHANGE, verdict.reason
    if alerts.lag(board):
        return Trigger.ALERTS_LAG, f"Waiting for the alerts to resolve. {verdict.reason}"
    if board.intake and board.intake.offer_ends_at:
        board.actions[-1].state = ActionState.PROPOSED
        # The look judged no change. Left on the board, it would read as the verdict on the one that is on offer.
        board.verdict = next((each.verdict for each in reversed(board.actions) if each.verdict), None)
        return Trigger.PROPOSED, f"A fresh look does not show it to be well, so the action stands. {verdict.reason}"
    if verdict.effect is Effect.INCONCLUSIVE:
        return Trigger.INCONCLUSIVE, message
    if verdict.effect is Effect.INEFFECTIVE or not action:
        return Trigger.INEFFECTIVE, message
    return (Trigger.WORSE, message) if action.undo else (Trigger.NOT_UNDONE, f"{message} The change has no undo.")
