"""A task's files reach a node that lacks the project, and its tests stay hidden there."""

from support.toy import write_files
from support.workspaces import write_task


def test_task_folders_are_worked_on_and_tested_on_the_node(runner, toy):
    for split in ("train", "val", "test"):
        script = f"cat /tests/*; cp {split} done"
        files = {f"environment/{split}": "start", "solution/solve.sh": f"cp {split} done"}
        write_task(toy.root / "tasks" / split, script, "cat done", files, metadata={"split": split})
    tables = {"tasks": {"file": "tasks"}, "fitness": {"kind": None}, "budget": {"edits": 0}}
    toy.configure(agent={"entry": None, "command": "sh"}, search=runner, **tables).run()
    rollout = next(toy.store().rollouts(split="val"))
    assert (rollout.passed, rollout.answers, rollout.workspace["Test output"]) == (
        True,
        [""],
        "start",
    )


def test_a_rows_files_travel_with_it(runner, toy):
    names = ("train", "val", "test")
    toy.set_tasks(
        [{"input": "Read.", "files": f"in/{n}", "expected": n, "split": n} for n in names]
    )
    write_files(toy.root, {f"in/{name}": name for name in names})
    agent = {"entry": None, "command": "cat in/*"}
    assert (
        toy.configure(agent=agent, search=runner, budget={"edits": 0}).run()["baseline"]["val"] == 1
    )
