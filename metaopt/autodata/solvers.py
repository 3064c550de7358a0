"""The test of an example: the weak solver tries it, and then, if it matters, the strong one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev

from metaopt.autodata.example import Example, Reason, Rejected
from metaopt.autodata.scoring import Scored, score_answer
from metaopt.autodata.settings import AutodataSettings
from metaopt.chat import Message, Models
from metaopt.concurrency import gather
from metaopt.errors import ContextOverflow, RequestRejected
from metaopt.fitness.judges.asking import ask_freely
from metaopt.fitness.judges.refusals import refuses_the_request
from metaopt.text import clip, prompts_beside

prompt = prompts_beside(__file__)

LOCAL_TOKENS = 512
DRAWS = 2  # for one answer, so that a solver's one slip does not reject the example
DIGITS = 9  # so that 0.65 - 0.45 is a gap of 0.2


@dataclass(frozen=True)
class SolverResults:
    rejection: Rejected | None
    weak: Sequence[Scored] = ()
    strong: Sequence[Scored] = ()


@dataclass(frozen=True)
class Solvers:
    settings: AutodataSettings
    document: str
    models: Models

    async def try_example(self, example: Example, in_full: bool = False) -> SolverResults:
        """`in_full` runs the strong solver even where it cannot change the outcome."""
        try:
            weak = await self._attempts("weak", example)
            rejection = weak_fault(weak, self.settings)
            if rejection and not in_full:
                return SolverResults(rejection, weak)
            strong = await self._attempts("strong", example)
        except Rejected as rejection:
            return SolverResults(rejection)
        return SolverResults(rejection or strong_fault(weak, strong, self.settings), weak, strong)

    async def _attempts(self, solver: str, example: Example) -> list[Scored]:
        """Only an answer that was given and judged is evidence. Any other raises Rejected.

        It is never a low score, or to block, flood or confuse a model would be a way to pass.
        """

        async def attempt() -> Scored | Rejected:
            try:
                answer, judges = await self._solve(solver, example), self.settings.judges
            except Rejected as rejection:  # To raise it here would hang up on the other attempts.
                return rejection
            scored = await score_answer(example, answer, judges, self.models, on_trial=True)
            return Rejected(Reason.UNJUDGEABLE, scored.forfeit) if scored.forfeit else scored

        attempts = await gather(*(attempt() for _ in range(self.settings.samples(solver))))
        if rejections := [each for each in attempts if isinstance(each, Rejected)]:
            raise rejections[0]
        return [each for each in attempts if isinstance(each, Scored)]

    async def _solve(self, solver: str, example: Example) -> str:
        settings, is_strong = self.settings, solver == "strong"
        messages = solver_messages(example)
        if is_strong and settings.strong_sees_document:
            messages.insert(0, {"role": "system", "content": prompt("notes", text=self.document)})
        answer = await self._ask(solver, messages)
        for _ in range(settings.strong_revisions if is_strong else 0):
            again = [
                {"role": "assistant", "content": answer},
                {"role": "user", "content": prompt("revise")},
            ]
            answer = await self._ask(solver, [*messages, *again])
        return answer

    async def _ask(self, solver: str, messages: Sequence[Message]) -> str:
        for _ in range(DRAWS):
            try:
                reply = await ask_freely(self.models, solver, messages, LOCAL_TOKENS)
            except ContextOverflow:
                raise Rejected(Reason.TOO_LONG, "It does not fit in a solver's context.") from None
            except RequestRejected as error:
                fault = f"was refused by its provider: {clip(str(error), 300)}"
                continue
            if reply.filtered or refuses_the_request(reply.text):
                fault = "was blocked, or declined to answer"
            elif reply.cut_off or not reply.text:
                fault = "reached its token limit" if reply.cut_off else "gave no answer"
            else:
                return reply.text
        raise Rejected(Reason.NO_ANSWER, f"The {solver} solver {fault}.")


def solver_messages(example: Example) -> list[Message]:
    """The messages that both solvers get, as does the model that is trained."""
    text = example.problem if example.rubric else prompt("verifiable", problem=example.problem)
    return [{"role": "user", "content": text}]


def weak_fault(weak: Sequence[Scored], settings: AutodataSettings) -> Rejected | None:
    """The fault that rules an example out whatever the strong solver does, if there is one."""
    scores, mean = [attempt.score for attempt in weak], _mean(weak)
    if settings.mode == "verifiable":
        right, rival = _votes(weak)
        if right and right >= rival:
            return Rejected(Reason.TOO_EASY, f"The weak solver was right {_times(weak)}.")
        return None
    said = f"The weak solver scored {_listed(weak)}."
    if round(1 - mean, DIGITS) < settings.min_gap:
        return Rejected(Reason.TOO_EASY, said)
    if settings.mode == "learnable":
        if round(pstdev(scores), DIGITS) < settings.min_spread:
            return Rejected(Reason.NO_SPREAD, f"{said} Scores so alike give no gradient.")
    elif mean >= settings.weak_below or round(max(scores), DIGITS) > settings.weak_best:
        return Rejected(Reason.TOO_EASY, said)
    elif round(min(scores), DIGITS) < settings.weak_worst:
        return Rejected(Reason.TOO_HARD, said)
    return None


def strong_fault(
    weak: Sequence[Scored], strong: Sequence[Scored], settings: AutodataSettings
) -> Rejected | None:
    if settings.mode == "verifiable":
        right, rival = _votes(strong)
        if right > rival:
            return None
        return Rejected(Reason.FAILED_ON_STRONG, f"The strong solver was right {_times(strong)}.")
    said = f"The strong solver scored {_listed(strong)}, and the weak one {_listed(weak)}."
    mean = _mean(strong)
    if settings.mode == "gap" and mean < settings.strong_from:
        return Rejected(Reason.FAILED_ON_STRONG, said)
    if settings.strong_below is not None and mean >= settings.strong_below:
        return Rejected(Reason.TOO_EASY, said)
    if round(mean - _mean(weak), DIGITS) < settings.min_gap:
        return Rejected(Reason.SMALL_GAP, said)
    return None


def _votes(attempts: Sequence[Scored]) -> tuple[int, int]:
    """Count votes for the right answer and the commonest wrong one. A tie rejects the example."""
    wrong = Counter(attempt.vote for attempt in attempts if not attempt.score)
    return len(attempts) - wrong.total(), max(wrong.values(), default=0)


def _mean(attempts: Sequence[Scored]) -> float:
    return round(fmean(attempt.score for attempt in attempts), DIGITS)


def _listed(attempts: Sequence[Scored]) -> str:
    return f"{', '.join(f'{a.score:.2f}' for a in attempts)} (mean {_mean(attempts):.2f})"


def _times(attempts: Sequence[Scored]) -> str:
    return f"{_votes(attempts)[0]} times in {len(attempts)}"
