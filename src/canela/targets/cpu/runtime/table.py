"""Assembles a plan into the driver's table.

Arithmetic on sizes that are known at entry is done once, up front. What depends on a `Read` is
computed where it is needed, and shared until the next `Read` or jump.
"""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass

from canela.errors import VerificationError
from canela.plan.steps import (
    Address,
    Allocate,
    Block,
    Branch,
    Call,
    Failure,
    Launch,
    Loop,
    Parameter,
    Plan,
    Read,
    Release,
    Require,
    Serial,
    Set,
    Steps,
    Swap,
    Tensor,
)
from canela.targets.cpu.runtime.core.instructions import (
    ARGUMENTS,
    DISCARD,
    FIXED_REGISTERS,
    REGISTERS,
    SCRATCH,
    ZERO,
    Op,
    Role,
)
from canela.types import abi
from canela.types.dtypes import DType
from canela.types.sizes import Operation, Size, Symbol, contiguous_strides, symbols_of

_OPERATIONS = {"//": Op.DIVIDE, "min": Op.MINIMUM, "max": Op.MAXIMUM}
_LARGEST = 2**63 - 1
_Pair = tuple[int, int]


@dataclass(frozen=True)
class Table:
    """Holds no addresses: whoever links it puts them in the registers that are named here."""

    code: "array[int]"
    cleanup: int
    registers: "array[int]"
    argument_count: int
    kernels: dict[int, int]
    constants: dict[Block, int]
    functions: dict[tuple[str, int], int]
    """For the name and address of each `Call`."""
    closures: dict[int, tuple[object, ...]]
    """By the first of its two registers, the dtypes and the function of each call of Python."""
    failures: dict[Failure, int]
    """In the order of their numbers, each with how many details it has."""
    guards: dict[Size, int]
    """For each size that may not be negative, the register of a message that says so, or null."""


def assemble(plan: Plan) -> Table:
    return _Assembler(plan).table()


def _instruction(op: Op, *operands: int) -> tuple[int, ...]:
    return op, len(operands) + 2, *operands


class _Assembler:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.prologue, self.body = array("q"), array("q")
        self.registers = array("q", [0] * FIXED_REGISTERS)
        self.early: dict[Size, int] = {0: ZERO}
        self.entry_symbols: set[Symbol] = set()
        self.read_symbols: dict[Symbol, int] = {}
        self.late: dict[Size, int] = {}
        self.blocks = {parameter.block: self.reserve(0, 0) for parameter in plan.parameters}
        self.constants = {block: self.reserve(0) for block, _ in plan.constants}
        self.owned = {output.address.block: self.reserve(0, 0) for output in plan.outputs}
        self.blocks |= self.constants | self.owned
        self.kernels: dict[int, int] = {}
        self.functions: dict[tuple[str, int], int] = {}
        self.closures: dict[int, tuple[object, ...]] = {}
        self.failures: dict[Failure, int] = {}
        self.details: dict[Failure, int] = {}
        self.guards: dict[Size, int] = {}
        self.allocated: set[Block] = set()
        self.argument_count = 0

    def table(self) -> Table:
        outputs = {output.address.block for output in self.plan.outputs}
        if len(outputs) < len(self.plan.outputs):
            raise VerificationError("two outputs of the plan share a block")
        self.bind_values()
        self.steps(self.plan.steps)
        if not outputs <= self.allocated:
            raise VerificationError("the plan never allocates one of its outputs")
        for output in self.plan.outputs:
            # A branch that was not taken may hold its only allocation.
            if not self.is_early(output.address.block.bytes):
                self.steps((Allocate(output.address.block),))
        for position, output in enumerate(self.plan.outputs, len(self.plan.parameters)):
            sizes = [self.size(size) for size in output.shape]
            self.emit(Op.OUTPUT, self.blocks[output.address.block], position, *sizes)
        cleanup = len(self.prologue) + len(self.body)
        for register in (*self.owned.values(), SCRATCH):
            self.emit(Op.RELEASE, register)
        self.emit(Op.RETURN, ZERO)
        return Table(
            self.prologue + self.body,
            cleanup,
            self.registers,
            self.argument_count,
            self.kernels,
            self.constants,
            self.functions,
            self.closures,
            self.details,
            self.guards,
        )

    def reserve(self, *values: int) -> int:
        """The first of some new registers that start with these values."""
        self.registers.extend(values)
        return len(self.registers) - len(values)

    def emit(self, op: Op, *operands: int) -> None:
        self.body.extend(_instruction(op, *operands))

    def is_early(self, *sizes: Size) -> bool:
        return symbols_of(*sizes) <= self.entry_symbols

    def size(self, size: Size) -> int:
        """The register that holds a size."""
        if (register := self.early.get(size, self.late.get(size))) is not None:
            return register
        if isinstance(size, int):
            self.early[size] = self.reserve(max(-_LARGEST - 1, min(size, _LARGEST)))
            return self.early[size]
        if isinstance(size, Symbol):
            if size not in self.read_symbols:
                raise VerificationError(f"the plan uses the symbol {size}, which nothing sets")
            return self.read_symbols[size]
        early = self.is_early(size)
        code, result = self.prologue if early else self.body, self.reserve(0)
        if isinstance(size, Operation):
            operands = self.size(size.left), self.size(size.right)
            code.extend(_instruction(_OPERATIONS[size.kind], result, *operands))
        else:
            total = self.size(size.constant)
            for monomial, factor in size.terms:
                *first, last = (self.size(atom) for atom in monomial)
                product = self.size(factor)
                for atom in first:
                    code.extend(_instruction(Op.MULTIPLY_ADD, DISCARD, product, atom, ZERO))
                    product = DISCARD
                code.extend(_instruction(Op.MULTIPLY_ADD, result, product, last, total))
                total = result
        (self.early if early else self.late)[size] = result
        return result

    def pair(self, argument: Address | Size) -> _Pair:
        if not isinstance(argument, Address):
            return self.size(argument), ZERO
        if argument.block not in self.blocks:
            raise VerificationError(f"the plan never allocates the block {argument.block.name}")
        return self.blocks[argument.block], self.size(argument.offset)

    def gathered(self, pairs: list[_Pair]) -> list[int]:
        self.argument_count = max(self.argument_count, len(pairs))
        return [register for pair in pairs for register in pair]

    def bind_values(self) -> None:
        """First the symbols take their values, and then every size is compared."""
        parameters = self.plan.parameters
        for position, parameter in enumerate(parameters):
            if parameter.symbol is not None or any(
                isinstance(size, Symbol) for size in parameter.shape + parameter.strides
            ):
                axes = zip(parameter.shape, parameter.strides, strict=True)
                self.bind_parameter(position, [-self.setter(s) for axis in axes for s in axis])
        for parameter in parameters:
            if parameter.symbol is not None:
                self.read_parameter(parameter, parameter.symbol)
        for position, parameter in enumerate(parameters):
            axes = zip(parameter.shape, parameter.strides, strict=True)
            self.bind_parameter(position, [self.size(size) for axis in axes for size in axis])
        for symbol in [size for size in self.early if isinstance(size, Symbol)]:
            for greater, lesser in ((symbol, symbol.low), (symbol.high, symbol)):
                if greater is not None and lesser is not None and self.is_early(greater, lesser):
                    self.guard(self.size(greater), self.size(lesser), greater - lesser)
        for guard in self.plan.guards:
            self.guard(self.size(guard), ZERO, guard)
        for position, output in enumerate(self.plan.outputs, len(parameters)):
            self.bind_output(position, output)
        self.prologue.extend(_instruction(Op.SEPARATE))

    def setter(self, size: Size) -> int:
        """The register that takes an argument's size or stride."""
        if not isinstance(size, Symbol):
            return DISCARD
        if size not in self.entry_symbols:
            self.entry_symbols.add(size)
            # The stride of an axis of size 1 sets nothing, so the symbol starts within its bounds.
            bounds = [bound for bound in (size.low, size.high) if isinstance(bound, int)]
            self.early[size] = self.reserve(bounds[0] if bounds else 0)
        return self.early[size]

    def read_parameter(self, parameter: Parameter, symbol: Symbol) -> None:
        known = symbol in self.entry_symbols
        register = DISCARD if known else self.setter(symbol)
        self.prologue.extend(_instruction(Op.READ, register, self.blocks[parameter.block], ZERO, 8))
        if known:
            self.guard(register, self.early[symbol])
            self.guard(self.early[symbol], register)

    def guard(self, greater: int, lesser: int, gap: Size | None = None) -> None:
        message = ZERO if gap is None else self.guards.setdefault(gap, self.reserve(0))
        self.prologue.extend(_instruction(Op.GUARD, greater, lesser, message))

    def bind(self, position: int, role: Role, dtype: DType, block: Block, axes: list[int]) -> None:
        fields = position, role, abi.tag(dtype), dtype.itemsize, len(axes) // 2, self.blocks[block]
        self.prologue.extend(_instruction(Op.BIND, *fields, *axes))

    def bind_parameter(self, position: int, axes: list[int]) -> None:
        parameter = self.plan.parameters[position]
        role = Role.WRITTEN if parameter.written else Role.READ
        self.bind(position, role, parameter.dtype, parameter.block, axes)

    def bind_output(self, position: int, output: Tensor) -> None:
        early = self.is_early(output.address.block.bytes, *output.shape)
        axes = zip(output.shape, contiguous_strides(output.shape), strict=True)
        registers = [self.size(size) if early else ZERO for axis in axes for size in axis]
        role = Role.OUTPUT if early else Role.LATE_OUTPUT
        self.bind(position, role, output.dtype, output.address.block, registers)

    def steps(self, steps: Steps) -> None:
        for step in steps:
            match step:
                case Launch():
                    sizes = map(self.size, (step.units, step.work, step.scratch_bytes))
                    arguments = self.gathered([self.pair(argument) for argument in step.arguments])
                    self.emit(Op.LAUNCH, self.kernel(step.kernel), *sizes, *arguments)
                case Serial():
                    self.serial(step)
                case Read(symbol=symbol):
                    if symbol in self.entry_symbols:
                        raise VerificationError(f"the plan reads {symbol}, which an argument sets")
                    source = self.pair(step.address)
                    self.emit(Op.READ, self.changing(symbol), *source, step.dtype.itemsize)
                case Set(symbol, value):
                    source = self.size(value), self.size(1)
                    self.emit(Op.MULTIPLY_ADD, self.changing(symbol), *source, ZERO)
                case Require():
                    details = map(self.size, step.details)
                    self.require(self.size(step.condition), step.failure, details)
                case Call():
                    self.call(step)
                case Branch():
                    to_otherwise = self.jump(self.size(step.condition))
                    self.steps(step.then)
                    to_end = self.jump(ZERO)
                    self.land(to_otherwise, self.label())
                    self.steps(step.otherwise)
                    self.land(to_end, self.label())
                case Loop():
                    start = self.label()
                    self.steps(step.test)
                    to_end = self.jump(self.size(step.condition))
                    self.steps(step.body)
                    self.land(self.jump(ZERO), start)
                    self.land(to_end, self.label())
                case Swap(first, second):
                    self.owned |= {block: self.blocks[block] for block in (first, second)}
                    self.emit(Op.SWAP, self.owned[first], self.owned[second])
                case Allocate(block=block):
                    self.allocated.add(block)
                    if block not in self.owned:
                        self.blocks[block] = self.owned[block] = self.reserve(0, 0)
                    self.emit(Op.ALLOCATE, self.owned[block], self.size(block.bytes))
                case Release():
                    self.emit(Op.RELEASE, self.owned[step.block])

    def kernel(self, number: int) -> int:
        if number not in self.kernels:
            self.kernels[number] = self.reserve(0)
        return self.kernels[number]

    def serial(self, step: Serial) -> None:
        self.blocks |= {block: self.reserve(0, 0) for block in step.own}
        movable = {block: self.blocks[block] for block in step.swapped + step.own}
        self.owned |= movable
        pairs = [self.pair(argument) for argument in step.arguments]
        pairs += [(REGISTERS, self.size(8 * register)) for register in movable.values()]
        pairs += [self.pair(self.number(*failure)) for failure in step.failures]
        self.emit(Op.SERIAL, self.kernel(step.kernel), 0, 0, 0, *self.gathered(pairs))
        self.steps(tuple(map(Release, step.own)))

    def number(self, failure: Failure, details: int) -> int:
        self.details[failure] = details
        return self.failures.setdefault(failure, len(self.failures))

    def changing(self, symbol: Symbol) -> int:
        """The register of a symbol that is about to take a new value."""
        if symbol not in self.read_symbols:
            self.read_symbols[symbol] = self.reserve(0)
        self.late.clear()
        return self.read_symbols[symbol]

    def label(self) -> int:
        self.late.clear()
        return len(self.body)

    def jump(self, condition: int) -> int:
        self.emit(Op.JUMP, condition, 0)
        return len(self.body) - 4

    def land(self, jump: int, label: int) -> None:
        self.body[jump + 3] = label - jump

    def require(self, condition: int, failure: Failure, details: Iterable[int]) -> None:
        arguments = self.gathered([(detail, ZERO) for detail in details])
        number = self.number(failure, len(arguments) // 2)
        self.emit(Op.REQUIRE, condition, number, issubclass(failure.error, Warning), 0, *arguments)

    def call(self, step: Call) -> None:
        """The gathered words are the array of pointers, then each DLTensor with its sizes."""
        pointers: list[_Pair] = []
        words: list[_Pair] = []

        def inside(word: int) -> _Pair:
            return ARGUMENTS, self.size(8 * (len(step.tensors) + word))

        for tensor in step.tensors:
            start, rank = len(words), len(tensor.shape)
            shape = start + abi.layout(abi.DLTensor).bytes // 8
            pointers.append(inside(start))
            kind = rank | abi.tag(tensor.dtype) << 32
            words += self.pair(tensor.address), self.pair(abi.CPU), self.pair(kind)
            words += inside(shape), inside(shape + rank), self.pair(0)
            words += map(self.pair, tensor.shape + contiguous_strides(tensor.shape))
        count, arguments = self.size(len(step.tensors)), self.gathered(pointers + words)
        if step.routine is not None:
            host = self.reserve(0, 0)
            self.closures[host] = *(tensor.dtype for tensor in step.tensors), step.routine
            self.emit(Op.HOST, host, host + 1, count, 0, *arguments)
            return
        if (key := (step.name, step.address)) not in self.functions:
            self.functions[key] = self.reserve(0)
        status = self.reserve(0, 0)
        self.emit(Op.CALL, self.functions[key], status, count, 0, *arguments)
        self.require(status + 1, step.failure, [status])
