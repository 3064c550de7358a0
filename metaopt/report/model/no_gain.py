"""Why a run that is over shows no gain, and what to do about it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from metaopt.formatting import SHORT, count, one_line, percent, points
from metaopt.records import Attempt, Outcome, ReasonCode
from metaopt.report.model.cases import name_causes
from metaopt.report.model.commands import after_a_new_grader, command, how_to_go_on
from metaopt.report.model.record import Record
from metaopt.stats import Gain, tasks_to_rule_out, tasks_to_show_scores

Report = Mapping[str, Any]
LIMITS = ("edits", "rollouts", "dollars", "hours")
FEW_TASKS = 30  # in a split: with fewer, a typical edit's gain is less than one or two tasks
FEW_ROUNDS = 3  # Many a round fails, so this few say nothing of the agent or the editor.
CLEAR_RISE = 0.05  # in the mean score, at which it is worth a run that maximizes scores
MOST_TASKS = 100_000  # Nobody has a use for a larger estimate of the tasks needed.
EXAMINED = 200  # of the latest attempts
# An interval's half-width must fall to 1.96 / 2.8 of the gain for four tests in five to show it.
POWER = (2.8 / 1.96) ** 2
# The cause and the fix of a provider's error, by the gateway's own words for it.
PROVIDER_FAULTS = {
    "the API key was refused": (
        "The provider refused the API key.",
        "Put a valid key in the variable that `api_key_env` names",
    ),
    "quota or credit is used up": (
        "The provider's account has no credit or quota left.",
        "Add credit, or raise the account's limit",
    ),
}
STOPS = {
    "provider": ("A model provider could not be used.", "Check the provider and [models]"),
    "outage": (
        "An outage lasted longer than the run would wait.",
        "Restore whatever the agent depends on",
    ),
    "grader": ("The grader kept failing, so answers got no score.", "Fix the grader"),
    "budget": ("The budget is too small to judge even one edit.", "Raise [budget]"),
    "error": ("The run met an error.", "Fix its cause"),
}


class NoGain(NamedTuple):
    cause: str  # for programs
    why: str
    next: str


def no_gain(record: Record, report: Report) -> NoGain | None:
    if report["verdict"] == "improved" or report["status"] == "running" or not record.is_own_best:
        return None
    if report["status"] != "finished":
        return _stopped(record, report)
    if report["gain"] or record.best != record.baseline:
        return _not_shown(report, record.store.count_groups("test"))
    return _no_edit_won(record, report)


def _stopped(record: Record, report: Report) -> NoGain:
    cause = "killed" if report["status"] == "killed" else report["stop_reason"]
    go_on = how_to_go_on(report)
    error = record.store.state.error or ""
    if faults := [said for sign, said in PROVIDER_FAULTS.items() if sign in error]:
        cause, (why, fix) = "provider", faults[0]
    elif cause in STOPS:
        why, fix = STOPS[cause]
    else:
        return NoGain(cause, "The run was ended before it finished.", f"{go_on}.")
    otherwise = f" {after_a_new_grader(report['run'])}" if cause == "grader" else ""
    return NoGain(cause, why, f"{fix}. Then {go_on}.{otherwise}")


def _not_shown(report: Report, groups: int) -> NoGain:
    """An edit won on val, and the test split does not bear that out."""
    gain, tasks, run, best = report["gain"], report["tasks"], report["run"], report["best"]["id"]
    on_new_tasks = f"`{command(run, 'eval', best[:SHORT], '--tasks', 'FILE')}`"
    if not tasks["test"]:
        why = "The run has no test task, and scores on val are optimistic."
        return NoGain("few_tasks", why, f"Score it on new tasks with {on_new_tasks}.")
    finish = command(run, "eval", best[:SHORT], "--split", "test")
    if report["test_tasks"] < tasks["test"]:
        return NoGain("budget", "The budget ended before the test did.", f"Run `{finish}`.")
    if (must_pass := report["must_pass"]) and must_pass["broken"]:
        why = f"It breaks {count(must_pass['broken'], 'must-pass task')} that passed before."
        return NoGain("must_pass", why, "Do not ship it. Add tasks like those to train.")
    if must_pass and must_pass["unchecked"]:
        why = "Some must-pass tasks could not be checked."
        return NoGain("budget", why, f"Run `{finish}`.")
    if report["saving"]:
        return _saving_not_shown(report, on_new_tasks)
    if gain["estimate"] <= 0:
        return NoGain(
            "not_on_test",
            f"The gain on {count(tasks['val'], 'val task')} did not carry over to test. It was"
            " luck, or the edits fit only the tasks that chose them.",
            "Do not ship it. Add tasks, most of all to val, and start again.",
        )
    # Tasks of one group add little evidence, so more of those would not help.
    is_grouped = 2 * groups <= tasks["test"]
    have, unit = (groups, "groups") if is_grouped else (tasks["test"], "tasks")
    if report["objective"]["maximize"] == "score":
        needed = tasks_to_show_scores(Gain(**gain), have, max(report["test_opened"], 1))
    else:
        needed = 10 * math.ceil(POWER * have * (1 - gain["low"] / gain["estimate"]) ** 2 / 10)
    size = f"about {needed:,}"
    size = size if needed < MOST_TASKS else f"over {MOST_TASKS:,}"
    grouped = f" in {count(groups, 'group')}" if is_grouped else ""
    return NoGain(
        "few_tasks",
        f"With {count(tasks['test'], 'test task')}{grouped}, there are too few to tell"
        f" {points(gain['estimate'])} points from luck.",
        f"A gain of this size takes {size} {unit} to show. Score it on new ones with"
        f" {on_new_tasks}.",
    )


def _saving_not_shown(report: Report, on_new_tasks: str) -> NoGain:
    gain, tolerance, tasks = report["gain"], report["objective"]["tolerance"], report["test_tasks"]
    if report["saving"]["estimate"] <= 0:
        why = "The saving on val did not carry over to test."
        return NoGain("not_on_test", why, "Do not ship it. Add tasks, and start again.")
    if (room := tolerance + gain["estimate"]) < 0:
        why = f"On test it loses {-100 * gain['estimate']:.1f} points, more than the tolerance."
        return NoGain("not_on_test", why, "Do not ship it. Add tasks like those that it fails.")
    needed = tasks_to_rule_out(room, (report["wins"] + report["losses"]) / tasks)
    is_loss_in_doubt = gain["low"] < -tolerance
    doubt = "rule out a loss beyond the tolerance" if is_loss_in_doubt else "show the saving"
    size = (
        f"That takes about {needed:,} tasks. " if is_loss_in_doubt and (needed or 0) > tasks else ""
    )
    why = f"With {count(tasks, 'test task')}, there are too few to {doubt}."
    return NoGain("few_tasks", why, f"{size}Score it on new tasks with {on_new_tasks}.")


def _no_edit_won(record: Record, report: Report) -> NoGain:
    stop, rounds = report["stop_reason"], report["spent"]["edits"]
    attempts = record.store.attempts(last=EXAMINED)
    tally = Counter(attempt.outcome for attempt in attempts)
    unusable = [a for a in attempts if a.outcome in (Outcome.INVALID, Outcome.DUPLICATE)]
    if stop == "perfect" or (stop == "no_failures" and not attempts):
        split = "val" if stop == "perfect" else "train"
        why = f"The baseline already passes all {count(report['tasks'][split], f'{split} task')}."
        return NoGain("nothing_fails", why, "Add tasks that the agent gets wrong.")
    if blamed := report["broke_must_pass"]:
        why = f"{count(len(blamed), 'edit')} broke a must-pass task, and no other helped."
        return NoGain("must_pass", why, "Say in notes.md what the must-pass tasks depend on.")
    if rise := _rise_in_scores(record, attempts):
        return rise
    if 2 * len(unusable) > len(attempts) and not report["unjudged"]:
        return _unusable(unusable, len(attempts))
    if 2 * tally[Outcome.INCOMPLETE] > tally[Outcome.REJECTED]:
        why = f"The grader broke during {count(tally[Outcome.INCOMPLETE], 'gate')}."
        return NoGain("grader", why, "Fix the grader; `metaopt check` tries it.")
    if stop in LIMITS and (report["unjudged"] or rounds <= FEW_ROUNDS):
        when = "before a gate judged the kept edits" if report["unjudged"] else "too soon"
        return NoGain(
            "budget",
            f"The budget of {stop} ended {when}, after {count(rounds, 'round')} of edits.",
            f"Raise `{stop}` under [budget]. Then {how_to_go_on(report)}.",
        )
    return _no_effect(record, report, tally)


def _rise_in_scores(record: Record, attempts: list[Attempt]) -> NoGain | None:
    """Where passes are counted, a gate rejects an edit that only earns more partial credit."""
    store, objective = record.store, record.objective
    rejected = [a.mutant for a in attempts if a.mutant and a.outcome is Outcome.REJECTED]
    if objective.maximize == "score" or objective.minimize or not rejected:
        return None
    best = max((mutant.tree for mutant in rejected), key=lambda tree: store.mean_score(tree, "val"))
    old, new = (store.mean_score(tree, "val") for tree in (record.baseline.tree, best))
    passes = store.mean_quality(best, "val") - store.mean_quality(record.baseline.tree, "val")
    if new - old - max(passes, 0) < CLEAR_RISE:
        return None
    return NoGain(
        "only_scores",
        f"A candidate raised the mean score on val from {percent(old)} to {percent(new)}, but only"
        " passes count, and it passed no more tasks.",
        'If scores matter, set `maximize = "score"` under [objective], and start again.',
    )


def _unusable(attempts: list[Attempt], in_all: int) -> NoGain:
    typical = attempts[_typical([attempt.reason for attempt in attempts])]
    fix = {
        ReasonCode.EDITOR_FAILED: "Fix the editor, or raise its `timeout`.",
        ReasonCode.DECLINED: "Check the failing tasks' answers, and say in notes.md what the agent"
        " should do.",
        None: "Use a stronger model in [models.editor], or loosen the rule that it broke, such as"
        " `agent.editable` or `editor.max_growth`.",
    }
    return NoGain(
        "invalid_edits",
        f"{len(attempts):,} of {count(in_all, 'attempt')} made no valid new edit. Most often:"
        f" {one_line(typical.reason, 300)}",
        fix.get(typical.reason_code, fix[None]),
    )


def _no_effect(record: Record, report: Report, tally: Counter[Outcome]) -> NoGain:
    """Edits were made and judged, and none of them helped."""
    split = "val" if tally[Outcome.REJECTED] else "train"
    tasks = report["tasks"][split]
    cost = record.objective.minimize
    aim = f"saved no {cost} within the tolerance" if cost else "did no better"
    tried = tally[Outcome.REJECTED] or tally[Outcome.DROPPED]
    lost = f"{count(tried, 'candidate' if split == 'val' else 'edit')} {aim} on {split}"
    if not tried:
        return NoGain(
            "nothing_fails",
            "No train task fails in a way that an edit could fix.",
            "Check any that look mislabelled, and add tasks that the agent gets wrong.",
        )
    if report["baseline"]["val"] == 0 and (said := _feedback_on_train(record)):
        return NoGain(
            "nothing_passes",
            f"No val task passed, and {lost}. On train the grader most often said:"
            f" {one_line(said[_typical(said)], 200)}",
            "See that [fitness] accepts a right answer in the form that the agent gives it.",
        )
    if tasks < FEW_TASKS and not cost:
        return NoGain(
            "few_tasks",
            f"{lost}, and {count(tasks, f'{split} task')} are too few to show a small gain.",
            f"Add tasks, so that each split has {FEW_TASKS} or more, and many that now fail.",
        )
    return NoGain(
        "no_effect",
        f"{lost}.",
        "Use a stronger model in [models.editor], or say in notes.md what you know of the"
        f" {'cost' if cost else 'failures'}."
        f" `{command(report['run'], 'log', '--all')}` lists what was tried.",
    )


def _feedback_on_train(record: Record) -> list[str]:
    """Feedback on val could quote an answer, and this text also goes in a pull request."""
    failed = record.store.rollouts(split="train", passed=False, graded=True, limit=EXAMINED)
    return [rollout.feedback for rollout in failed]


def _typical(messages: list[str]) -> int:
    """The place of a message of the commonest kind."""
    causes = name_causes(messages)
    return causes.index(Counter(causes).most_common(1)[0][0])
