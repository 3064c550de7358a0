"""What one batch of documents taught, written down for the agent's work on the next."""

from __future__ import annotations

import asyncio
import logging
from dataclasses import dataclass, field

from metaopt.autodata.tally import outcome_of, rounds_in
from metaopt.errors import RequestRejected
from metaopt.fitness.judges.asking import ask_freely
from metaopt.gateway import Caller, Gateway
from metaopt.reasoning import without_reasoning
from metaopt.records import Rollout
from metaopt.store import Key, Store
from metaopt.text import clip, json_object_in, prompts_beside

prompt = prompts_beside(__file__)

log = logging.getLogger(__name__)

EDITIONS = Key("lesson editions", 0)
LONGEST = 2000  # characters
SHOWN_QUESTION, SHOWN_ROUNDS, SHOWN_DOCUMENTS, LOCAL_TOKENS = 300, 3, 40, 200


@dataclass
class Lessons:
    store: Store
    goal: str
    batch: int  # documents; with 0, the opening lessons stand
    opening: str
    _outcomes: list[str] = field(default_factory=list)
    _writing: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def latest(self) -> str:
        return self._edition(self.store.load(EDITIONS))

    async def for_document(self, task_id: str) -> str:
        """A document's lessons, fixed at its first start so that a restart pays for nothing."""
        async with self._writing:
            key = Key[int | None](f"lesson edition of {task_id}", None)
            if (edition := self.store.load(key)) is None:
                self.store.save(key, edition := self.store.load(EDITIONS))
            return self._edition(edition)

    async def learn(self, rollout: Rollout, gateway: Gateway) -> None:
        if self.batch and rollout.graded and not rollout.crashed:
            self._outcomes.append(_describe(rollout))
            if len(self._outcomes) >= self.batch:
                await self.revise(gateway)

    async def revise(self, gateway: Gateway) -> None:
        outcomes, self._outcomes = self._outcomes[-SHOWN_DOCUMENTS:], []
        if not outcomes:
            return
        async with self._writing:
            edition = self.store.load(EDITIONS) + 1
            earlier = self.latest or "None yet."
            text = prompt(
                "lessons", goal=self.goal, earlier=earlier, outcomes="\n\n".join(outcomes)
            )
            models = Caller(gateway, f"lessons:{edition}")
            messages = [{"role": "user", "content": text}]
            try:
                reply = (await ask_freely(models, "default", messages, LOCAL_TOKENS)).text
            except RequestRejected as error:
                log.warning("The lessons stay as they were: %s", error)
                return
            with self.store.atomic():
                self.store.save(self._key(edition), reply[:LONGEST] or self.latest)
                self.store.save(EDITIONS, edition)

    def _edition(self, number: int) -> str:
        return self.store.load(self._key(number))

    def _key(self, edition: int) -> Key[str]:
        return Key(f"lessons {edition}", self.opening)


def _describe(rollout: Rollout) -> str:
    given = json_object_in(without_reasoning(rollout.answers[0])) or {}
    tried = [(question, reason) for question, reason in rounds_in(given) if reason][-SHOWN_ROUNDS:]
    if given.get("question"):
        tried.append((str(given["question"]), outcome_of(rollout)["reason"] or "accepted"))
    lines = (f"- {end}: {' '.join(clip(text, SHOWN_QUESTION).split())}" for text, end in tried)
    return "\n".join(lines) or f"- {outcome_of(rollout)['reason']}"
