"""The names that the manual shows, which users' programs rely on."""

import subprocess
import sys
from pkgutil import resolve_name

import pytest

NAMES = {
    "metaopt": "optimize check init open_run compare_runs rubric_reward MetaoptError Result Run"
    " Fitness Case Grade Task coeval.generate coeval.rank coeval.stats autodata.generate",
    "metaopt.cdr": "register_filter register_mapper run_recipe",
    "metaopt.cdr.scoring": "Scores.of_files",
    "metaopt.cdr.builder": "build_tasks read_documents Plan",
    "metaopt.coeval.diagnostics": "diagnose",
    "metaopt.coeval.table": "read_table",
    "metaopt.local": "serve",
}


@pytest.mark.parametrize(
    "name", [f"{module}:{name}" for module, names in NAMES.items() for name in names.split()]
)
def test_a_name_in_the_manual_can_be_imported(name):
    assert callable(resolve_name(name))


def test_help_imports_no_feature():
    source = (
        "import sys; from metaopt.cli import main\n"
        "main(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    printed = set(subprocess.check_output([sys.executable, "-c", source], text=True).split())
    assert {"cdr", "coeval", "data"} <= printed
    assert not {"pydantic", "metaopt.cdr", "metaopt.coeval", "metaopt.autodata"} & printed
