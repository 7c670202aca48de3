"""The code in an export beyond its model: slopes, a controller, the link, ONNX and an FMU."""

from dataclasses import dataclass

from plant2c.control.design import Design
from plant2c.control.program import Loop
from plant2c.data.record import Record
from plant2c.emit.controller_source import controller_files
from plant2c.emit.fmu import fmu_file
from plant2c.emit.onnx_files import exported_graph, onnx_models, onnx_names
from plant2c.emit.parts import Part
from plant2c.emit.project import fingerprint_of, link_files
from plant2c.emit.slopes_source import slopes_files
from plant2c.emit.vectors import played, standard_vectors
from plant2c.errors import CheckError, InputError
from plant2c.fixed.program import Program
from plant2c.models.fitted import Fitted
from plant2c.targets.cores import HOST
from plant2c.verification.check import check_sources
from plant2c.verification.compiled import drafted
from plant2c.verification.onnx_check import check_onnx
from plant2c.verification.results import TargetResult
from plant2c.verification.slopes import check_slopes
from plant2c.workflow.destination import Destination
from plant2c.workflow.word_lengths import Code

_TEST_OPERATIONS = 4_000_000  # of the test log, in the interpreter: a few seconds


@dataclass(frozen=True)
class Contents:
    code: Code
    parts: list[Part]
    sources: dict[str, str]
    fingerprint: str
    onnx: dict[str, bytes]
    fmu: dict[str, bytes]

    @classmethod
    def of(cls, fitted: Fitted, code: Code, destination: Destination, design: Design | None) -> "Contents":
        name, options, program = destination.name, destination.options, code.program
        parts, sources, onnx = [Part(name, program)], dict(code.sources), {}
        if isinstance(program, Program):
            if options.jacobians:
                if not program.inputs:
                    raise InputError(
                        "a model without inputs has no moves to take slopes by: leave out --jacobians"
                    )
                sources |= slopes_files(program, exported_graph(fitted, program), name)
            if design:
                parts.append(Part(name, loop := Loop(program, design.controller(program))))
                sources |= controller_files(loop, name)
            if options.onnx or fitted.graph().weights:
                for signal in (*fitted.inputs, *fitted.outputs):
                    signal.require_float32(f"{name}.onnx")
                onnx = dict(zip(onnx_names(name), onnx_models(fitted, program, name), strict=True))
        fingerprint = fingerprint_of(sources)
        fmu = {f"{name}.fmu": fmu_file(parts[0], fitted, code.sources, fingerprint)} if options.fmu else {}
        return cls(code, parts, sources | link_files(parts, fingerprint), fingerprint, onnx, fmu)

    def verified(
        self, stored: Fitted, destination: Destination, test: Record | None
    ) -> tuple[TargetResult, ...]:
        """Raises CheckError unless everything matches."""
        program, name, excerpt, results = (
            self.code.program,
            destination.name,
            stored.record(),
            list[TargetResult](),
        )
        with drafted(self.sources) as sources:
            for part in self.parts:
                suite = standard_vectors(part.subject, excerpt)
                if test is not None and not part.controls:
                    suite.append(played(program, test, "test log").first(_TEST_OPERATIONS // program.size))
                results += check_sources(
                    part.subject, name, sources, [HOST, destination.core], destination.options.cc, suite
                )
            if isinstance(program, Program):
                results += check_onnx(program, stored, self.code.differences[0].allowed, *self.onnx.values())
                if destination.options.jacobians:
                    results.append(
                        check_slopes(program, exported_graph(stored, program), name, sources, excerpt)
                    )
        for result in results:
            if result.fault:
                raise CheckError(
                    f"the export failed its verification on {result.target}, so nothing was written: "
                    f"{result.fault}"
                )
        return tuple(results)
