"""A verification as JUnit XML."""

from pathlib import Path
from xml.etree import ElementTree

from plant2c.errors import InputError
from plant2c.files import write_files
from plant2c.paths import require_writable, without_folders
from plant2c.verification.results import Verification

_OPENING = b'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="plant2c"'


def check_replaceable(path: Path) -> None:
    require_writable(path.parent)
    if path.exists():
        with path.open("rb") as file:
            if (start := file.read(len(_OPENING))) and start != _OPENING:
                raise InputError(f"{path} exists and plant2c did not write it, so it will not be replaced")


def write_junit(result: Verification, path: Path) -> None:
    cases = [
        (target.place, "error" if target.link_failed else "failure", target.fault)
        for target in result.targets
    ]
    cases += [(check.name, "failure", None if check.passed else check.detail) for check in result.checks]
    kinds = [kind for _, kind, fault in cases if fault]
    counts = {
        "name": "plant2c",
        "tests": str(len(cases)),
        "failures": str(kinds.count("failure")),
        "errors": str(kinds.count("error")),
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts)
    for name, kind, fault in cases:
        case = ElementTree.SubElement(suite, "testcase", classname="plant2c.verify", name=_printable(name))
        if fault:
            ElementTree.SubElement(case, kind, message=_printable(fault))
    ElementTree.indent(root)
    write_files(
        {path: _OPENING.splitlines(keepends=True)[0] + ElementTree.tostring(root, "unicode").encode() + b"\n"}
    )


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in without_folders(text))
