"""LLVM IR text to an object file.

Most kernels are already vectorised, so only a few passes run on them. Serial kernels are plain
scalar code, and go through LLVM's whole optimiser in a module of their own.
"""

import re
from functools import cache

import llvmlite.binding as llvm

from canela.hardware.machine import Machine

_SERIAL = re.compile(r"^define i64 @kernel\d+\([^\n]*%serve\) nounwind \{$.*?^\}$", re.M | re.S)
_PARALLEL = re.compile(r"^define (void @kernel\d+\([^\n]*) \{$.*?^\}$", re.M | re.S)


@cache
def target_machine(machine: Machine, level: int = 2) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.cpu,
        features=",".join(f"+{name}" for name in sorted(machine.features)),
        opt=level,
        reloc="pic",
        codemodel="small",
    )


def _parsed(source: str, target: llvm.TargetMachine) -> llvm.ModuleRef:
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    return module


def with_serial_kernels_optimised(source: str, machine: Machine) -> llvm.ModuleRef:
    target = target_machine(machine)
    if not _SERIAL.search(source):
        return _parsed(source, target)
    serial = _parsed(_PARALLEL.sub(r"declare \1", source), target)
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = True
    builder = llvm.create_pass_builder(target, options)
    builder.getModulePassManager().run(serial, builder)
    module = _parsed(_SERIAL.sub("", source), target)
    module.link_in(serial)
    unused = llvm.create_new_module_pass_manager()
    unused.add_global_dead_code_eliminate_pass()
    unused.run(module, builder)
    return module


def _optimised(source: str, machine: Machine, target: llvm.TargetMachine) -> llvm.ModuleRef:
    module = with_serial_kernels_optimised(source, machine)
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    return module


def emit_object(source: str, machine: Machine, level: int = 2) -> bytes:
    """Position-independent code, at one of LLVM's levels of code generation."""
    target = target_machine(machine, level)
    return target.emit_object(_optimised(source, machine, target))


def emit_assembly(source: str, machine: Machine) -> str:
    target = target_machine(machine)
    return target.emit_assembly(_optimised(source, machine, target))
