"""What is installed, and what is imported when."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib import metadata

import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from helpers.base.files import PROJECT
from helpers.runner.catalog import notebooks

SETTINGS = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
ENVIRONMENT = yaml.safe_load((PROJECT / "environment.yml").read_text())["dependencies"]
EXTRAS = {name: lines for name, lines in SETTINGS["optional-dependencies"].items() if name not in ("all", "dev")}
OPTIONAL = [line for lines in EXTRAS.values() for line in lines]
FOR_USERS = SETTINGS["dependencies"] + OPTIONAL
FOR_DEVELOPERS = SETTINGS["optional-dependencies"]["dev"]
# What we never import: the kernel, `make lab`, what pandas and SigLIP load, and what calls our adapter.
NOT_IMPORTED = {"ipykernel", "jupyterlab", "sentencepiece", "captum"}


def names(lines):
    return {canonicalize_name(Requirement(line).name) for line in lines}


def imported_by(sources):
    """The distributions that this code imports."""
    modules = set()
    for source in sources:
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module.partition(".")[0])
    modules -= {*sys.stdlib_module_names, "helpers", "tests", "tools"}
    distributions = metadata.packages_distributions()
    return {canonicalize_name(distributions[module][0]) for module in modules}


def sources_in(*folders):
    return [path.read_bytes() for folder in folders for path in (PROJECT / folder).rglob("*.py")]


def test_the_two_lists_of_dependencies_agree():
    _python, *conda, pip = ENVIRONMENT
    renamed = {re.sub("^py(?=torch)|-base|-core", "", line) for line in conda + pip["pip"]}
    assert renamed - {"pip"} == {*FOR_USERS, *FOR_DEVELOPERS}
    assert all(re.fullmatch(r"[\w-]+>=[\d.]+,<[\d.]+", line) for line in FOR_USERS + FOR_DEVELOPERS)


def test_all_holds_every_extra():
    [line] = SETTINGS["optional-dependencies"]["all"]
    assert Requirement(line).extras == set(EXTRAS)


def test_what_is_imported_is_declared_and_what_is_declared_is_used():
    cells = [cell for notebook in notebooks() for cell in notebook.content["cells"] if cell["cell_type"] == "code"]
    lessons = ["".join(cell["source"]) for cell in cells]
    assert imported_by(sources_in("helpers") + lessons) | NOT_IMPORTED == names(FOR_USERS)
    assert imported_by(sources_in("tests", "tools", "docs")) <= names(FOR_USERS + FOR_DEVELOPERS)


def test_binder_and_make_read_a_python_that_we_support():
    supported = SETTINGS["requires-python"]
    assert re.fullmatch(r"python=([\d.]+)", ENVIRONMENT[0])[1] in SpecifierSet(supported)
    assert "3.11.3" not in SpecifierSet(supported)  # its tarfile has no filter
    least, past = (bound.replace(".", ", ") for bound in re.findall(r"[\d.]+", supported))
    assert f"({least}) <= sys.version_info < ({past})" in (PROJECT / "Makefile").read_text()


def test_installing_on_colab_keeps_its_kernel_and_widgets():
    ranges = {x.name: x.specifier for x in map(Requirement, SETTINGS["dependencies"])}
    colabs = {"ipykernel": "6.17.1", "ipython": "7.34.0", "ipywidgets": "7.7.1", "pandas": "2.2.3"}
    assert [name for name, version in colabs.items() if version not in ranges[name]] == []


def modules_after(code):
    """Those that a new Python has loaded by the end of this code."""
    command = [sys.executable, "-c", f"{code}\nimport sys; print(); print(*sys.modules)"]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return set(output.splitlines()[-1].split())


def test_the_package_and_the_commands_help_load_nothing_heavy():
    loaded = modules_after("""
import contextlib, helpers
from helpers.runner.cli import main
with contextlib.suppress(SystemExit):
    main(["--help"])
""")
    assert "helpers.runner.cli" in loaded
    assert loaded & {"torch", "pandas", "papermill", "dask", *names(OPTIONAL)} == set()


def test_the_methods_load_no_extra():
    loaded = modules_after("from helpers import *")
    assert "helpers.cavs.tcav" in loaded
    assert loaded & {"dask", "accelerate", "matplotlib.pyplot", *names(OPTIONAL)} == set()


def test_without_the_extras_every_module_imports_and_a_feature_names_its_extra(tmp_path):
    loaded = modules_after(f"""
import importlib, pkgutil, sys
sys.modules.update(dict.fromkeys({names(OPTIONAL)}))  # importing one now fails, as if it were not installed
import helpers, pytest
for module in pkgutil.walk_packages(helpers.__path__, "helpers."):
    importlib.import_module(module.name)
helpers.load_model("resnet10t", pretrained=False)
with pytest.raises(ModuleNotFoundError, match=r"pip install.*\\[transformers]"):
    helpers.load_model("hf:facebook/dinov2-small")
with open(r"{tmp_path}/scan.dcm", "wb") as file:
    file.write(bytes(128) + b"DICM" + bytes(64))
with pytest.raises(ModuleNotFoundError, match=r"pip install.*\\[medical]"):
    helpers.data.load_images(file.name)[0]
""")
    assert {"helpers.integrations", "helpers.acam", "helpers.medical"} <= loaded
