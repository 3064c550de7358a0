import pytest
from support import toy as toys

from metaopt.git import CandidateRepo
from metaopt.store import find_run


@pytest.fixture
def edit(toy, provider):
    """Runs attempts in which `role` gives these replies in turn, and returns the last attempt."""
    toy.set_tasks(toys.make_tasks(4, 4, 1))

    def run(*replies, role="editor", edits=1):
        queue = list(replies)

        def script(request):
            if toys.role_of(request) != role:
                return toys.model(request)
            run.heard.append(request)
            reply = queue.pop(0) if len(queue) > 1 else queue[0]
            return reply(request) if callable(reply) else reply

        provider.script = script
        toy.configure(budget={"edits": edits}).run()
        attempt = toy.store().attempts()[-1]
        repo = CandidateRepo(find_run(toy.root).git)
        run.files = set(repo.files(attempt.mutant.tree)) if attempt.mutant else None
        return attempt

    run.heard = []
    return run
