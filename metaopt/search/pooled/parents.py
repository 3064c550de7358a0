"""Where each mutant starts: its parent, and the proven commits that it takes on from others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from metaopt.records import Attempt, Candidate, Outcome
from metaopt.search.commits import attempts_in
from metaopt.search.pooled.gating import GATE_KIND
from metaopt.search.pooled.pace import Outlook, Pace
from metaopt.search.pooled.saved import SavedSearch
from metaopt.search.state import Search

DONORS = 3  # members, sampled as parents are; more would make every mutant alike
MOST_LOSSES = 2  # at the gate, since one may be noise
RECENT = 200  # attempts in which commits that await a gate are looked for
MOST_APPROACHES = 3
ROUNDS_PER_APPROACH = 2.5  # that the budget must buy, so that most are left for building on them
REWRITE_GAIN = 0.1  # A first round that gains this much, and leaves as much, chose the design.


def sample_parent(
    search: Search, pace: Pace, saved: SavedSearch, skip: Collection[Candidate]
) -> Candidate:
    """The next parent, or the one that a restart interrupted. `saved` then holds its stack."""
    if saved.parent:
        return Candidate(*saved.parent)
    outlook = pace.outlook()
    saved.is_new_approach = wants_another_approach(search, pace, outlook, saved.approaches)
    if saved.is_new_approach or not search.population.members:
        parent, commits = search.population.baseline, []
    else:
        parent = search.pick_parent("parent", skip)
        commits = proven_commits(search, parent, saved.refused)
    saved.approaches += saved.is_new_approach or not search.store.spent().edits
    saved.parent = saved.base = list(parent)
    saved.commits = saved.adopted = [attempt.id for attempt in commits]
    return parent


def proven_commits(search: Search, parent: Candidate, refused: Collection[int]) -> list[Attempt]:
    """Kept commits that `parent` lacks: a few other members', and those that no member holds."""
    store, repo = search.store, search.repo
    own = set(attempts_in(repo, parent))
    # If any members built on the parent, only they are sampled, or their work would be done again.
    others = {m for m in search.population.members if not own < set(attempts_in(repo, m))}
    donors = [search.pick_parent(("donor", number), others) for number in range(DONORS)]
    donors.sort(key=lambda donor: -search.population.members[donor].merit)
    commits = [commit for donor in donors for commit in attempts_in(repo, donor)]
    gates = store.attempts(kind=GATE_KIND, last=RECENT)
    accepted = {part for gate in gates if gate.outcome is Outcome.ACCEPTED for part in gate.parts}
    lost = [
        g for g in gates if (g.val or 0) < (g.parent_val or 0) and g.outcome is not Outcome.ACCEPTED
    ]
    losses = Counter(part for gate in lost for part in gate.parts)
    kept = store.attempts(outcome=Outcome.KEPT, last=RECENT)
    commits += [a.id for a in kept if a.id not in accepted and losses[a.id] < MOST_LOSSES]
    held = own.union(refused)
    return [store.attempt(commit) for commit in dict.fromkeys(commits) if commit not in held]


def wants_another_approach(search: Search, pace: Pace, outlook: Outlook, approaches: int) -> bool:
    """Rewrites differ by more than later edits add, so a run that can afford it tries several."""
    members, population = search.population.members, search.population
    rounds = search.store.spent().edits
    affordable = int(min((rounds + max(outlook.rounds, 0)) / ROUNDS_PER_APPROACH, MOST_APPROACHES))
    is_opening = 0 < rounds == approaches < affordable and pace.is_gate_due(outlook, 1, 0)
    if not is_opening or "code" not in search.mutator.editors:
        return False
    best = population.best.val
    return members[population.baseline].val + REWRITE_GAIN <= best < 1 - REWRITE_GAIN
