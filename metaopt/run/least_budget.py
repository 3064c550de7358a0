"""Refuses a budget that cannot buy one judged edit, and says which budget can."""

from __future__ import annotations

import math
from dataclasses import dataclass

from metaopt.budget import MARGIN, SPARE_CONTROLS
from metaopt.config import BudgetConfig
from metaopt.editing.abilities import Abilities
from metaopt.errors import BudgetTooSmall
from metaopt.formatting import money
from metaopt.gateway import Gateway
from metaopt.gateway.prices import FREE
from metaopt.records import Outcome, ReasonCode
from metaopt.run.project import Project
from metaopt.search.gate import REPEATS
from metaopt.search.must_pass import required_tasks, rollouts_to_check
from metaopt.search.state import Search
from metaopt.store import Store

# One role's share of an edit, as a guess: several turns over the traces and the files.
TURNS, TOKENS_READ, TOKENS_WRITTEN, SECONDS = 3, 8000, 1500, 20.0
AMPLE_SCREENING = 48  # rollouts on train that are enough to find failures and keep one edit
PROBES = 4  # rollouts whose mean cost is trusted to refuse a budget
SAFETY = 2  # on the guessed cost of an edit, and on the time that the run has taken


@dataclass(frozen=True)
class LeastBudget:
    project: Project
    limits: BudgetConfig
    store: Store

    def require_declared(self) -> None:
        """Checks what is known before anything is spent: rollouts, and declared costs."""
        if limit := self._short_of(0):
            raise self._refusal(limit, self._needed(0, 0, ample=True)[limit], 0)

    async def require_measured(self, search: Search) -> None:
        """Checks the dollars at a rollout's measured cost, from several before it refuses."""
        cost, val = search.budget.rollout_dollars, search.splits.val
        if self._short_of(cost.value) and cost.count < PROBES:
            baseline = search.population.baseline.tree
            await search.evaluator.evaluate(baseline, "val", val[: PROBES - 1], "baseline")
        if limit := self._short_of(cost.value):
            raise self._measured_refusal(limit, search)

    def require_judged(self, stop_reason: str, search: Search) -> None:
        """After the search. An editor that outlasted the hours shows no budget that would do."""
        is_short = stop_reason == "hours" and not self.store.spent().edits
        if (is_short or stop_reason in ("dollars", "rollouts")) and self._is_needed():
            raise self._measured_refusal(stop_reason, search)

    def _is_needed(self) -> bool:
        """Whether edits are wanted, and none has been judged yet."""
        unrun = len(self.store.attempts(reason_code=ReasonCode.NEVER_RUN))
        outcomes = self.store.count_outcomes()
        return self.limits.edits != 0 and outcomes.total() <= outcomes[Outcome.RUNNING] + unrun

    def _measured_refusal(self, limit: str, search: Search) -> BudgetTooSmall:
        budget, cost = search.budget, search.budget.rollout_dollars.value
        edit = SAFETY * dollars_per_edit(self.project, search.evaluator.gateway)
        needed = self._needed(cost, edit, ample=True)
        seconds = budget.seconds + needed["rollouts"] * budget.rollout_seconds.value
        seconds += 2 * TURNS * SECONDS  # for the analyzer and the editor
        needed["hours"] = SAFETY * max(seconds / 3600, self.limits.hours or 0)
        return self._refusal(limit, needed[limit], cost)

    def _short_of(self, model_dollars: float) -> str | None:
        if not self._is_needed():
            return None
        needed = self._needed(model_dollars, 0, ample=False)
        caps = self.limits.model_dump(exclude_none=True)
        short = (name for name, need in needed.items() if round(need, 9) > caps.get(name, math.inf))
        return next(short, None)

    def _needed(self, model_dollars: float, edit_dollars: float, ample: bool) -> dict[str, float]:
        """By limit: the least that could do, or with `ample`, enough that it will."""
        config, given, spent = self.project.config, self.project.callables, self.store.spent()
        train, val, test = map(len, self.project.splits)
        scored = self.store.count_rollouts(self.store.state.baseline.tree, "val")
        kept_back = val * (1 if self.project.is_repeatable else 2) + 2 * test
        objective = self.store.state.objective
        # The screen, the gate and the final test each check the must-pass tasks.
        kept_back += 3 * rollouts_to_check(required_tasks(objective, self.project.splits))
        kept_back += val if objective.candidate_model else 0
        if ample:
            rollouts, dollars = spent.rollouts, spent.dollars
            others = max(val - scored, 0) + AMPLE_SCREENING + 3 * REPEATS + SPARE_CONTROLS
        else:
            rollouts, dollars, others = 0, 0.0, val + min(config.search.batch, train)
        dollars += (others + kept_back) * given.rollout_cost + given.edit_cost + edit_dollars
        dollars += (others + MARGIN * kept_back) * model_dollars
        return {"rollouts": rollouts + others + kept_back, "dollars": dollars}

    def _refusal(self, limit: str, needed: float, model_dollars: float) -> BudgetTooSmall:
        each = model_dollars + self.project.callables.rollout_cost
        price = f" at {money(each)} a rollout" if limit == "dollars" and each else ""
        enough = math.ceil(needed) if limit == "rollouts" else _rounded_up(needed)
        return BudgetTooSmall(
            f"{self.project.file}: budget.{limit}: {getattr(self.limits, limit):g} is too"
            f" {'little' if limit == 'dollars' else 'few'} to score the baseline, judge one edit"
            f" and test it{price}. That needs about `{limit} = {enough}` under [budget]; a search"
            " of many edits needs more."
        )


def _rounded_up(amount: float) -> float:
    """To two significant digits."""
    digits = 1 - math.floor(math.log10(amount))
    return float(round(math.ceil(amount * 10**digits) / 10**digits, digits))


def editing_roles(project: Project) -> list[str | None]:
    """The [models] table behind each step of an edit. None: an outside editor's own model."""
    models = project.config.models
    if "code" not in project.mutations or project.callables.editor:
        return []

    def serving(*roles: str) -> str | None:
        return next((role for role in roles if role in models), None)

    editor = serving("editor", "default")
    if not project.config.editor.command:
        return [serving("analyzer", "default", "editor"), editor]
    own_key = project.own_keys("editor")
    return [*(["analyzer"] if "analyzer" in models else []), None if own_key else editor]


def dollars_per_edit(project: Project, gateway: Gateway) -> float:
    dollars = 0.0
    for role in filter(None, editing_roles(project)):
        provider = gateway.provider(role)
        price, room = provider.price or FREE, Abilities.of(role, provider.model).context_chars
        read = min(TOKENS_READ, room // 4)
        dollars += TURNS * (read * price.input + TOKENS_WRITTEN * price.output) / 1e6
    return dollars
