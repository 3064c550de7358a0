import asyncio

import pytest
from autodata import world

from metaopt.autodata.rewards import rubric_reward
from metaopt.errors import BudgetExhausted, GraderError, InputError


def columns(example, count):
    """As GRPOTrainer passes them, with arguments of its own."""
    return {name: [value] * count for name, value in example.items()} | {"trainer_state": None}


def test_the_reward_is_the_rubric_score_even_inside_a_running_loop(project, provider):
    answers = ["alpha", "<think>delta</think>alpha beta", "", "alpha"]
    completions = [[{"role": "assistant", "content": answer}] for answer in answers]

    async def notebook():
        with rubric_reward(project.file) as reward:
            return reward(completions=completions, **columns(world.example(), 4))

    assert asyncio.run(notebook()) == [0.25, 0.5, 0, 0.25]
    assert len(provider.requests) == 2


def test_a_verifiable_number_needs_no_judge(project, provider):
    with rubric_reward(project.file) as reward:
        assert reward(["Answer: 42", "41"], **columns(world.sum_example(), 2)) == [1, 0]
        with pytest.raises(InputError, match="no column 'context'"):
            reward(["42"], reference=["42"])
    assert not provider.requests


def test_an_answer_that_silences_the_judge_earns_nothing(project, provider):
    provider.script = world.script(judge=lambda r: "?" if "odd one" in str(r) else world.judge(r))
    with rubric_reward(project.file) as reward:
        assert reward(["odd one", "beta"], **columns(world.example(), 2)) == [0, 0.25]
        provider.script = world.script(judge=lambda _: "?")
        with pytest.raises(GraderError):
            reward(["odd one"], **columns(world.example(), 1))


def test_the_judges_stay_within_their_dollars(project, provider):
    with rubric_reward(project.file, dollars=0.001) as reward, pytest.raises(BudgetExhausted):
        reward([f"answer {n}" for n in range(20)], **columns(world.example(), 20))
    assert 0 < len(provider.requests) * 140e-6 <= 0.001
