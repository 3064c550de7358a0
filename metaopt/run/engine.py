"""Starts the machinery that a run needs, and stops all of it afterwards."""

from __future__ import annotations

import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from metaopt.budget import Budget
from metaopt.config import BudgetConfig, Grants
from metaopt.editing.abilities import Abilities
from metaopt.editing.brief import Editor, RunContext
from metaopt.editing.command import CommandEditor
from metaopt.editing.editor import ModelEditor
from metaopt.editing.examples import change_examples
from metaopt.editing.function import FunctionEditor
from metaopt.editing.mutator import Mutator
from metaopt.editing.rules import EditRules
from metaopt.editing.scripts import ScriptRunner
from metaopt.editing.sizes import SizeLimits
from metaopt.errors import InputError
from metaopt.evaluation import Evaluator, FunctionAgent
from metaopt.fitness.system import GradingContext
from metaopt.gateway import Caller, Gateway, open_gateway
from metaopt.git.folders import dependency_folders
from metaopt.run.left_out import require_whole_agent
from metaopt.run.project import OWN_ROLES, Project
from metaopt.run.runs import WritableRun
from metaopt.sandbox import Policy, Sandbox
from metaopt.sandbox.agent import Agent, ProcessAgent, open_process_agent
from metaopt.sandbox.janitor import temporary_folder
from metaopt.sandbox.ray import Setup, open_ray_agent
from metaopt.search.population import Population
from metaopt.search.state import Search


@dataclass(frozen=True)
class Engine:
    project: Project
    run: WritableRun
    work: Path
    stack: AsyncExitStack

    @property
    def threaded(self) -> bool:
        """Whether callables get threads. With one worker, they run on the caller's own."""
        return self.project.config.search.workers > 1

    async def evaluator(self, limits: BudgetConfig, also: tuple[str, ...] = ()) -> Evaluator:
        """Starts an evaluator. `also` names the roles of metaopt's own that will be needed."""
        project, config, store = self.project, self.project.config, self.run.store
        given = project.callables
        store.secrets.update(project.secrets())
        store.forget_ungraded_rollouts()
        budget = Budget(limits, store, given.rollout_cost, given.edit_cost)
        self.stack.callback(budget.save)
        idle = {*OWN_ROLES, *project.fitness_setup.idle_models} - set(also)
        models = {role: model for role, model in config.models.items() if role not in idle}
        gateway = await self.stack.enter_async_context(open_gateway(models, store, budget))
        store.state.unpriced = [role for role, p in gateway.providers.items() if p.price is None]
        models_for, hidden = partial(Caller, gateway), project.closed_to_all()
        context = GradingContext(config, project.splits, store, models_for, hidden)
        services = await self.stack.enter_async_context(project.fitness.running(context))
        return Evaluator(
            config.agent,
            await self._agent(budget),
            project.fitness,
            services,
            gateway,
            store,
            budget,
            config.search.workers,
            project.agent_models,
            project.is_repeatable and not store.state.not_repeatable,
        )

    async def search(self, limits: BudgetConfig) -> Search:
        project, config = self.project, self.project.config
        store, repo = self.run.store, self.run.repo
        rules = self._rules()
        evaluator = await self.evaluator(limits, OWN_ROLES if "code" in project.mutations else ())
        if isinstance(agent := evaluator.agent, ProcessAgent):
            await agent.workspaces.prepare(task for split in project.splits for task in split)
        if not store.population():
            await require_whole_agent(project, self.run, evaluator)
        mutator = await self._mutator(evaluator.gateway)
        scripts = ScriptRunner(repo, dependency_folders(config.agent.repo), self._script_sandbox)
        train = {task.id: task for task in project.splits.train}
        return Search(
            config.search,
            project.splits,
            store,
            repo,
            evaluator.budget,
            evaluator,
            mutator,
            RunContext(config, store, repo, evaluator, rules, train, project.notes, scripts),
            Population(self.run.baseline, store, repo, evaluator, project.splits),
        )

    async def _agent(self, budget: Budget) -> Agent:
        config, repo = self.project.config.agent, self.run.repo
        search = self.project.config.search
        if function := self.project.callables.agent:
            if search.ray:
                raise InputError(
                    "search.ray: a callable agent runs in this process. For Ray, put it in a repo"
                    ' and give agent={"entry": "module:function"}.'
                )
            store = self.run.store
            return FunctionAgent(function, repo, config.timeout, self.threaded, store, budget)
        policy, baseline = self._policy("agent"), self.run.baseline.tree
        if search.ray:
            setup = Setup.on_driver(config, policy, baseline)
            opening = open_ray_agent(search, setup, repo, self.run.store.secrets)
        else:
            opening = open_process_agent(config, policy, repo, baseline, self.work)
        return await self.stack.enter_async_context(opening)

    async def _mutator(self, gateway: Gateway) -> Mutator:
        def abilities(role: str) -> Abilities:
            return Abilities.of(role, gateway.provider(role).model)

        project, analyzer = self.project, None
        editors: dict[str, Editor] = dict.fromkeys(project.mutations, change_examples)
        if "code" not in editors:
            return Mutator(editors, None)
        if function := project.callables.editor:
            editors["code"] = FunctionEditor(function, self.threaded)
        elif project.config.editor.command:
            sandbox = Sandbox(self._policy("editor"), self.work)
            editors["code"] = CommandEditor(await self.stack.enter_async_context(sandbox))
            # A coding agent can read traces itself, so it gets an analyzer only on request.
            analyzer = abilities("analyzer") if "analyzer" in gateway.providers else None
        else:
            editors["code"] = ModelEditor(abilities("editor"))
            has_own = {"analyzer", "default"} & set(gateway.providers)
            analyzer = abilities("analyzer" if has_own else "editor")
        return Mutator(editors, analyzer)

    async def _script_sandbox(self) -> Sandbox:
        """An editor's script may read what the agent may, and has none of its other grants."""
        policy = self._policy("agent")
        policy = replace(policy, table="script", grants=Grants(read=policy.grants.read))
        return await self.stack.enter_async_context(Sandbox(policy, self.work))

    def _policy(self, table: str) -> Policy:
        source = self.run.store.state.source
        left_out = [Path(source.repo or "", path) for path, _ in source.left_out]
        return self.project.policy(table, [self.work, *left_out])

    def _rules(self) -> EditRules:
        project, repo, baseline = self.project, self.run.repo, self.run.baseline.tree
        agent = project.config.agent
        barred = [path for path, _ in self.run.store.state.source.left_out]
        for path in (*project.private_files(), *project.outputs(), project.notes):
            if agent.repo and path.is_relative_to(agent.repo):
                barred.append(str(path.relative_to(agent.repo)))
        editor = project.config.editor
        limits = SizeLimits(repo, baseline, editor.max_growth, editor.max_chars)
        rules = EditRules(repo, agent.editable, barred, limits)
        files = repo.files(baseline)
        if agent.examples and (reason := rules.why_not(agent.examples)):
            raise InputError(f"{project.file}: agent.examples: {agent.examples}: {reason}.")
        if not agent.examples and all(map(rules.why_not, files)):
            raise InputError(
                f"{project.file}: agent.editable: no file matches {agent.editable}. Patterns are as"
                f" in .gitignore, relative to the repo, which holds: {', '.join(list(files)[:8])}"
            )
        return rules


@asynccontextmanager
async def start_engine(project: Project, run: WritableRun) -> AsyncIterator[Engine]:
    with _work_folder(run) as work:
        async with AsyncExitStack() as stack:
            yield Engine(project, run, work, stack)


@contextmanager
def _work_folder(run: WritableRun) -> Iterator[Path]:
    """A scratch folder outside the project, since many tools look in the folders above theirs."""
    left_by_a_crash = Path(run.store.state.work_folder)
    if left_by_a_crash.name.startswith("metaopt-work-"):
        shutil.rmtree(left_by_a_crash, ignore_errors=True)
    with temporary_folder("metaopt-work-") as work:
        run.store.state.work_folder = str(work)
        yield work
