"""A new project, from a template or around an existing repo. No file is ever overwritten."""

from __future__ import annotations

import os
from pathlib import Path

from metaopt.errors import InputError
from metaopt.onboarding.init.draft import CONFIG, NOTES, Draft
from metaopt.onboarding.init.survey import find_agent
from metaopt.onboarding.init.templates import DEFAULT_TEMPLATE, from_template
from metaopt.onboarding.init.workspaces import around_task_folders
from metaopt.onboarding.init.wrapping import around_repo

__all__ = ["Draft", "init_project"]


def init_project(folder: Path, template: str | None = None, repo: Path | None = None) -> Draft:
    """Writes a project. With neither a template nor a repo, it wraps any code in `folder`."""
    if template and repo:
        raise InputError("Give --template or --repo, not both.")
    if repo and not repo.is_dir():
        raise InputError(f"--repo: {repo} is not a folder.")
    if os.path.lexists(folder / CONFIG):
        raise InputError(
            f"{folder / CONFIG} exists already. Go on with `metaopt check`, or name another folder."
        )
    try:
        if not template and (repo := repo or find_agent(folder)):
            draft = around_repo(folder.resolve(), repo.resolve())
        else:
            given = None if template else around_task_folders(folder.resolve())
            draft = given or from_template(template or DEFAULT_TEMPLATE)
        _write(folder, draft)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}.") from None
    return draft


def _write(folder: Path, draft: Draft) -> None:
    if os.path.lexists(folder / NOTES):
        draft.files.pop(NOTES, None)
        draft.found["Notes"] = f"your {NOTES} is kept, and the editor will read it as your goal"
    for top in sorted({name.split("/")[0] for name in draft.files}):
        if os.path.lexists(folder / top):
            raise InputError(
                f"{folder / top} exists already, so nothing was written. Name another folder."
            )
    for name, content in draft.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("xb") as file:
            file.write(content)
