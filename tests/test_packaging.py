import configparser
import importlib.metadata
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
SETUP = configparser.ConfigParser()
SETUP.read(ROOT / "setup.cfg")


def test_every_imported_library_is_a_requirement():
    """The tests' own extras would otherwise hide one that a plain install lacks."""
    required = set(re.findall(r"^[\w-]+", SETUP["options"]["install_requires"].lower(), re.M))
    of_extras = {"pydicom", "jax2onnx", "onnxruntime", "tensorflow"}
    source = "\n".join(path.read_text() for path in ROOT.glob("drjax/**/*.py"))
    found = re.findall(
        r"^\s*(?:from (\w+)[\w.]* import |import (\w+)[\w.]*(?: as \w+)?$)", source, re.M
    )
    providers = importlib.metadata.packages_distributions()
    for module in (
        {"".join(names) for names in found} - sys.stdlib_module_names - {"drjax", *of_extras}
    ):
        assert required & {name.lower().replace("_", "-") for name in providers[module]}, module


def test_every_subpackage_goes_into_the_wheel():
    packages = {".".join(p.parent.relative_to(ROOT).parts) for p in ROOT.glob("drjax/**/*.py")}
    assert set(SETUP["options"]["packages"].split()) == packages | {"drjax.experiments"}
