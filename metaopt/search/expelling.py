"""Takes back the acceptance of candidates, once the final test finds a must-pass task broken."""

from __future__ import annotations

from contextlib import suppress

from metaopt.errors import BudgetExhausted
from metaopt.records import Candidate, Outcome, ReasonCode
from metaopt.search import must_pass
from metaopt.search.commits import attempts_in
from metaopt.search.state import Search


async def expel(search: Search, finalist: Candidate, broken: must_pass.Required) -> bool:
    """Expels every member that holds the commit to blame. False if the model alone is to blame."""
    store, population = search.store, search.population
    line = [commit for commit, _ in search.repo.lineage(finalist.id)]
    blamed: set[int] = set()
    with suppress(BudgetExhausted):
        # On the configured model, the baseline is known to pass.
        first = 0 if search.objective.candidate_model else 1
        trees = [commit.tree for commit in line[first:]]
        if not (place := first + await must_pass.culprit(search.evaluator, trees, broken)):
            return False
        blamed = {*attempts_in(search.repo, line[place])[-1:]}
    if finalist == population.baseline:
        return False
    holders = [
        member
        for candidate, member in population.members.items()
        if candidate == finalist or blamed.intersection(attempts_in(search.repo, candidate))
    ]
    gates = {member.attempt for member in holders if member.attempt}
    why = {"reason": must_pass.describe_broken([broken]), "reason_code": ReasonCode.BROKE_MUST_PASS}
    with store.atomic():
        for number in blamed | gates:
            outcome = Outcome.REJECTED if number in gates else Outcome.DROPPED
            search.record(store.attempt(number), outcome=outcome, **why)
        population.expel(member.candidate for member in holders)
        store.state.finalist = None
    return True
