"""LLVM IR text to an object file. The IR is already vectorised, so only a few passes run."""

from functools import cache

import llvmlite.binding as llvm

from canela.targets.cpu.machine import Machine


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


def _optimised(source: str, target: llvm.TargetMachine) -> llvm.ModuleRef:
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    return module


def emit_object(source: str, machine: Machine, level: int = 2) -> bytes:
    """Position-independent code, at one of LLVM's levels of code generation."""
    target = target_machine(machine, level)
    return target.emit_object(_optimised(source, target))


def emit_assembly(source: str, machine: Machine) -> str:
    target = target_machine(machine)
    return target.emit_assembly(_optimised(source, target))
