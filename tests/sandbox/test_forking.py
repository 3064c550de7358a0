import asyncio
from types import SimpleNamespace

from metaopt.sandbox.forking import _exit_of


def test_a_job_whose_folders_went_with_an_interrupt_still_ends(tmp_path):
    async def end():
        reply = asyncio.Future()
        ended = _exit_of(reply, SimpleNamespace(is_disk_full=(tmp_path / "gone").stat))
        reply.set_result({"status": -9, "limit": None})
        return await asyncio.wait_for(ended, 5)

    assert asyncio.run(end()) == (-9, None)
