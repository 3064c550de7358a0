"""metaopt's entry in the arena: the public API, with real git and the real store."""

from tempfile import TemporaryDirectory

import metaopt


def run(problem):
    def editor(files, brief):
        before = problem.spent
        steps = problem.changes(files, [failure.task.input for failure in brief.failures])
        further = problem.spent - before - problem.edit_cost
        return [metaopt.Commit(step, cost=further / len(steps)) for step in steps]

    with TemporaryDirectory() as directory:
        return metaopt.optimize(
            files=problem.baseline,
            agent=problem.rollout,
            fitness=lambda task, answer: answer == "true",
            editor=editor,
            train=problem.train,
            val=problem.val,
            repeatable=problem.repeatable,
            rollout_cost=1,
            edit_cost=problem.edit_cost,
            budget={"dollars": problem.budget},
            search={"workers": 1, "seed": problem.seed},
            directory=directory,
        ).files
