"""Write the folder NAME: a package with a working op or device, its tests and a README."""

import argparse
import json
import keyword
import os
import re
import shutil
import sys
from collections.abc import Mapping
from importlib import metadata, util
from pathlib import Path

from plugrad_core.host import registry
from plugrad_core.host.loading import manager
from plugrad_core.types.errors import FailedPreconditionError, InvalidArgumentError

# A package is every `.tmpl` file under `all`, its kind's folder and perhaps `compiled`. In their
# paths and their text, `{{key}}` stands for an entry of `_placeholders`.
_TEMPLATES = Path(__file__).with_name("_templates")
_LONGEST = 32  # The templates' lines leave room for this.
_FOLDERS = ("benchmarks", "build", "conftest", "dist", "src", "tests")
_DEVICE_WORDS = ("gpu", "device")  # They mean something else in TensorFlow's device names.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=["op", "device"])
    parser.add_argument("name", metavar="NAME", help="of the folder, the package and the plugin")
    parser.add_argument(
        "--compiled",
        action="store_true",
        help="a device whose kernels plugrad's compiler writes, built by the system's C compiler",
    )


def run(args: argparse.Namespace) -> int:
    if args.compiled and args.kind != "device":
        raise InvalidArgumentError("--compiled is for a device. An op takes an `expression` in C.")
    names = _placeholders(args.kind, args.name)
    folder = Path(args.name)
    if os.path.lexists(args.name):
        raise FailedPreconditionError(
            f"{args.name!r} exists already, and is left as it is. Choose another name, or move it."
        )
    if problem := _misspelt(names) or _taken(names):
        raise InvalidArgumentError(
            f"{args.name!r} cannot name a package: {problem}. Try one like my_{args.kind}."
        )
    try:
        _write(folder, _render(names, args.compiled))
    except OSError as error:
        raise FailedPreconditionError(f"Cannot write {args.name!r}: {error}.") from error
    selector = "--plugin" if args.kind == "op" else "--device"
    source = folder / "src" / names["module"] / "__init__.py"
    print(
        f"Wrote {folder}. Its {args.kind} is in {source}. "
        f"Next:\n\n  pip install -e ./{folder}\n  pytest {folder}\n"
        f"  plugrad check {selector} {args.name}"
    )
    return 0


def _placeholders(kind: str, name: str) -> dict[str, str]:
    op = "".join(word[:1].upper() + word[1:] for word in re.split("[-_]", name))
    device = f"--device {name}"
    expected = "--expected-failures tests/expected_failures.txt"
    return {
        "kind": kind,
        "name": name,
        "module": name.replace("-", "_"),
        "op": op,
        "checked": f"--plugin {name}" if kind == "op" else f"{device} {expected}",
        "measured": f"--op {op}" if kind == "op" else device,
        "plugrad": _source_of_plugrad(),
    }


def _source_of_plugrad() -> str:
    """A requirement that installs plugrad from wherever this one came from."""
    source = json.loads(metadata.distribution("plugrad").read_text("direct_url.json") or "{}")
    if vcs := source.get("vcs_info"):
        return f"plugrad @ {vcs['vcs']}+{source['url']}@{vcs['commit_id']}"
    return f"plugrad @ {source['url']}" if "url" in source else "../plugrad"


def _misspelt(names: Mapping[str, str]) -> str | None:
    name = names["name"]
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name):
        return (
            "it must be ASCII letters and digits, a letter first, with single - or _ between words"
        )
    if len(name) > _LONGEST:
        return f"it is longer than {_LONGEST} characters"
    for word in (names["module"], names["op"]):
        if keyword.iskeyword(word):
            return f"`{word}` is a keyword of Python"
    return None


def _folded(name: str) -> str:
    """Names that differ only so are one name to pip, or to some file systems."""
    return re.sub(r"[-_.]+", "_", name).lower()


def _taken(names: Mapping[str, str]) -> str | None:
    folded, found = _folded(names["name"]), registry.current()
    if folded in map(_folded, sys.stdlib_module_names):
        return "Python's standard library has a module of that name"
    if folded in _FOLDERS:
        return "a package has a folder or file of that name for another purpose"
    if folded in map(_folded, manager.infos):
        return "a plugin has that name"
    if names["kind"] == "op" and names["op"] in found.op_names():
        return f"the op {names['op']} exists, in plugin {found.owner(names['op']).name!r}"
    if names["kind"] == "device" and folded in map(
        _folded, [*found.backend_names(), *_DEVICE_WORDS]
    ):
        return "it means a device already"
    if any(module in sys.modules or util.find_spec(module) for module in (names["module"], folded)):
        return "it would hide a module that Python can import"
    if any(True for _ in metadata.distributions(name=folded)):
        return "pip would replace the installed package of that name"
    if folded in (_folded(re.split(r"[^\w.-]", r)[0]) for r in metadata.requires("plugrad") or ()):
        return "plugrad uses a package of that name"
    return None


def _render(names: Mapping[str, str], compiled: bool) -> dict[str, str]:
    """The text of each file, by its path in the package."""

    def fill(text: str) -> str:
        return re.sub(r"\{\{(\w+)\}\}", lambda match: names[match[1]], text)

    files = {
        fill(str(path.relative_to(root).with_suffix(""))): fill(path.read_text("utf-8"))
        for root in map(_TEMPLATES.joinpath, ["all", names["kind"], *["compiled"] * compiled])
        for path in sorted(root.rglob("*.tmpl"))
    }
    if names["kind"] == "device" and not compiled:  # The reference device, from the wheel.
        source = metadata.distribution("plugrad").read_text("extra_metadata/refdevice.py")
        if source is None:
            raise FailedPreconditionError("This plugrad lacks its reference device. Reinstall it.")
        source = source.replace("\n\nfrom plugrad", "\nfrom plugrad")  # There it is third-party.
        files[fill("src/{{module}}/__init__.py")] = source.replace("refdevice", names["name"])
    return files


def _write(folder: Path, files: Mapping[str, str]) -> None:
    folder.mkdir()  # This fails if the folder has appeared meanwhile, so what follows is ours.
    try:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, "utf-8")
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
