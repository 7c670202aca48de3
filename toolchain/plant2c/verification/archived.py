"""Verifying an export whose C is of an earlier revision than this release's references.

No old reference is kept. The manifest says that the export matched its own reference bit for bit, and holds
the digest of every file. So the C is its own reference for as long as it is unedited: an unoptimised build of
it on the host stands in when other compilers, cores, boards and ONNX files are checked. The answers that the
old reference stored in test/, and the float model, check that build in turn.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from plant2c.data.metrics import rmse
from plant2c.data.schedule import Schedule
from plant2c.emit.onnx_files import exported_graph
from plant2c.emit.text import render
from plant2c.emit.vectors import Answers, Vectors
from plant2c.errors import CheckError
from plant2c.fixed.program import decode
from plant2c.graph.simulate import Simulator
from plant2c.parts.base import AnyPart
from plant2c.parts.folder import MODEL, SavedExport
from plant2c.parts.selftest import vectors_file
from plant2c.targets.compilers import bundled_compiler
from plant2c.targets.cores import HOST
from plant2c.targets.host import Host
from plant2c.verification.compiled import Compiled, scratch_folder
from plant2c.verification.results import Check, TargetResult

_UNOPTIMISED = ("-O0", "-fno-sanitize=undefined")
_SELFTEST_SECONDS = 60
# The tolerance was met on the log. An export without data stores other signals, on which a free run may
# drift any distance, so it is compared one step ahead and more loosely.
_SYNTHETIC_SHARE_OF_RANGE = 0.01


class ArchivedReference:
    def __init__(self, part: AnyPart, sources: Sequence[Path], scratch: Path) -> None:
        compiler = replace(bundled_compiler(), own_flags=_UNOPTIMISED)
        self._build = Compiled(part, sources, HOST, compiler, scratch)

    def answers(self, vectors: Vectors) -> Answers:
        return self._build.run(vectors)

    def facts(self) -> dict[str, float]:
        """The digests vouch for the headers."""
        return {}


def edited_since(export: SavedExport) -> TargetResult | None:
    """A failure, if the code is no longer what its release verified."""
    changes = export.folder.changed_code(export.manifest)
    if not changes:
        return None
    fault = (
        f"{'; '.join(changes)}. The C of plant2c {export.manifest.plant2c_version} can be verified only as "
        "it was exported: restore it, or export it again"
    )
    return TargetResult(HOST.name, False, bundled_compiler().description, 0, fault)


def stored_checks(export: SavedExport, model: ArchivedReference) -> Iterator[Check]:
    """The comparisons that do not rest on the C itself."""
    if MODEL not in export.folder.edited(export.manifest):
        yield from _float_model_checks(export, model)
    name = export.manifest.name
    selftest = export.folder.path / f"test/{name}_selftest.c"
    files = [selftest, selftest.with_suffix(".h"), export.folder.path / vectors_file(name)]
    if all(file.is_file() for file in files):
        yield _selftest_check(name, [*export.sources, selftest])


def _float_model_checks(export: SavedExport, reference: ArchivedReference) -> Iterator[Check]:
    model = export.model
    record = export.fitted.record()
    is_synthetic = export.fitted.excerpt.synthetic
    schedule = Schedule.of(record, model.memory, 1 if is_synthetic else None)
    expected = Simulator(exported_graph(export.fitted, model)).run(record, schedule).y
    got = decode(model.outputs, reference.answers(Vectors.of(model, record, schedule)).y)
    tolerances = export.manifest.differences[0].allowed
    for port, error, limit in zip(model.outputs, rmse(got, expected).tolist(), tolerances, strict=False):
        if is_synthetic:
            limit = max(limit, _SYNTHETIC_SHARE_OF_RANGE * port.limits.width)
        name = f"distance of {port.name!r} from the float model"
        yield Check(name, error <= limit, f"{error:.3g}, and the limit is {limit:.3g}")


def _selftest_check(name: str, sources: Sequence[Path]) -> Check:
    title = "self-test on the stored vectors"
    with scratch_folder() as scratch:
        harness = scratch / "p2c_harness.c"
        harness.write_text(render("selftest_harness.c", name=name), encoding="utf-8")
        flags = [f"-I{source.absolute().parent}" for source in (sources[0], sources[-1])]
        try:
            host = Host(bundled_compiler(), [*sources, harness], flags, scratch)
            reply = host.call("p2c_run", b"", np.dtype(np.uint32).itemsize, _SELFTEST_SECONDS)
        except CheckError as error:
            return Check(title, False, f"broken: {error}")
    failed = int(np.frombuffer(reply, np.uint32)[0])
    return Check(title, not failed, f"wrong at vector {failed}" if failed else "right at every vector")
