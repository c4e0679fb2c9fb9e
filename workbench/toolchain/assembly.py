"""Compiles a processor's module to assembly for its real target, which need not be this machine."""

from __future__ import annotations

from workbench.codegen.module import Module
from workbench.targets.cpus import hexagon_version
from workbench.toolchain.activity import note
from workbench.toolchain.hexagon import cross_compiler, hexagon_flags
from workbench.toolchain.host import find_compiler, kernel_flags


def compile_to_assembly(module: Module) -> str:
    target = module.target
    note("compiling")
    version = hexagon_version(target.mcpu) if target.kind == "hexagon" else None
    if version:
        return cross_compiler().assembly(module.source, hexagon_flags(version))
    compiler = find_compiler("c", float16="_Float16" in module.source)
    processor = compiler.processor_flag(target.mcpu or "native")
    return compiler.assembly(module.source, [*kernel_flags(target), processor])
