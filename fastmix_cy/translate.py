"""Translate the kernels into one Cython module for a precision and an instruction set.

Every expression is typed here, so that vector operators become calls, locals get declarations,
and constructs that the two backends would evaluate differently are rejected.
`setup.py` runs this file by path, so it must not import fastmix.
"""

import ast
from collections.abc import Iterator, Mapping
from graphlib import TopologicalSorter

PRELUDE = """\
# cython: language_level=3, cdivision=True, auto_pickle=False
from libc.math cimport NAN
from libc.stdint cimport int64_t

cdef extern from "dialect.h" nogil:
    ctypedef {real} real
    ctypedef struct Vector:
        pass
"""

ENTRY_TEMPLATE = """
cdef void entry_{name}(int64_t batch, int64_t job, int64_t worker_index) noexcept nogil:
    cdef Task task = fm_claim_task((<TaskBatch*>batch)[0], worker_index)
    while task.f_begin < task.f_end:
        fm_{name}((<{job_type}*>job)[0], task)
        task = fm_claim_task((<TaskBatch*>batch)[0], worker_index)

ENTRY_ADDRESSES["{name}"] = <int64_t>&entry_{name}
"""

C_TYPES = {
    "None": "void",
    "bool": "bint",
    "int": "int64_t",
    "float": "double",
    "Reals": "real*",
    "Doubles": "double*",
    "Ints": "int64_t*",
    "Reals | Doubles | Ints": "void*",
}
ELEMENT_TYPES = {"Reals": "float", "Doubles": "float", "Ints": "int"}
OPERATORS = {
    "Add": "+", "Sub": "-", "Mult": "*", "Div": "/", "FloorDiv": "//", "Mod": "%", "BitAnd": "&",
    "Lt": "<", "LtE": "<=", "Gt": ">", "GtE": ">=", "Eq": "==", "NotEq": "!=",
    "And": "and", "Or": "or", "LShift": "<<",
}  # fmt: skip
VECTOR_OPERATORS = ("Add", "Sub", "Mult", "Div")

type TypedCode = tuple[str, str]  # Cython code, and its type in the dialect


def translate_kernels(
    dialect_source: str, sources: list[str], constants: Mapping[str, float]
) -> str:
    """Return the text of a .pyx whose `ENTRY_ADDRESSES` maps kernel names to C addresses."""
    symbols = _SymbolTable(dialect_source, sources, constants)
    lines = [PRELUDE.format(real="double" if constants["IS_FLOAT64"] else "float")]
    lines += [f"    Vector fm_{name}(Vector, Vector)" for name in VECTOR_OPERATORS]
    lines += [f"    {_format_signature(node)}" for node in symbols.primitives]
    for name in TopologicalSorter(symbols.get_field_types()).static_order():
        if name in symbols.records:
            lines += [f"\ncdef struct {name}:"]
            lines += [
                f"    {_get_c_type(type_name)} f_{field}"
                for field, type_name in symbols.records[name].items()
            ]
    lines += ["\nENTRY_ADDRESSES = {}"]
    for node in symbols.functions:
        lines += ["", *_FunctionTranslator(symbols, node).generate_lines()]
        decorators = set(map(ast.unparse, node.decorator_list))
        if "kernel" in decorators or ("float64_kernel" in decorators and constants["IS_FLOAT64"]):
            job_type = _unparse_annotation(node.args.args[0].annotation)
            lines += [ENTRY_TEMPLATE.format(name=node.name, job_type=job_type)]
    return "\n".join(lines) + "\n"


def _unparse_annotation(annotation: ast.expr | None) -> str:
    if annotation is None:
        raise SyntaxError("every parameter and return value in a kernel needs a type annotation")
    return ast.unparse(annotation)


def _get_c_type(type_name: str) -> str:
    return C_TYPES.get(type_name, type_name)


def _format_signature(node: ast.FunctionDef) -> str:
    parameters = ", ".join(
        f"{_get_c_type(_unparse_annotation(arg.annotation))} v_{arg.arg}" for arg in node.args.args
    )
    return f"{_get_c_type(_unparse_annotation(node.returns))} fm_{node.name}({parameters})"


def _create_error(node: ast.AST, reason: str) -> SyntaxError:
    return SyntaxError(f"`{ast.unparse(node).splitlines()[0]}`: {reason}")


def _get_operator_symbol(node: ast.expr, operator: ast.AST) -> str:
    if type(operator).__name__ not in OPERATORS:
        raise _create_error(node, "this operator is not in the dialect")
    return OPERATORS[type(operator).__name__]


def _is_negative(node: ast.expr) -> bool:
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)


class _SymbolTable:
    """The definitions of all kernel files, which share one namespace."""

    def __init__(
        self, dialect_source: str, sources: list[str], constants: Mapping[str, float]
    ) -> None:
        self.constants = dict(constants)
        self.records: dict[str, dict[str, str]] = {}
        self.functions: list[ast.FunctionDef] = []
        self.return_types: dict[str, str] = {}
        self.primitives = [  # The functions whose body is only a docstring
            node
            for node in ast.parse(dialect_source).body
            if isinstance(node, ast.FunctionDef) and len(node.body) == 1
        ]
        self.return_types.update(
            {node.name: _unparse_annotation(node.returns) for node in self.primitives}
        )
        for source in sources:
            for node in ast.parse(source).body:
                self._add_definition(node)

    def get_field_types(self) -> dict[str, list[str]]:
        return {name: list(fields.values()) for name, fields in self.records.items()}

    def contains_vector(self, type_name: str) -> bool:
        return type_name == "Vector" or any(
            map(self.contains_vector, self.records.get(type_name, {}).values())
        )

    def _add_definition(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([ast.Name(name)], ast.Constant(int() | float() as value)):
                self._check_name_is_unused(name, node)
                self.constants[name] = value
            case ast.ClassDef(name):
                self._check_name_is_unused(name, node)
                self.records[name] = {
                    _unparse_annotation(field.target): _unparse_annotation(field.annotation)
                    for field in node.body
                    if isinstance(field, ast.AnnAssign)
                }
            case ast.FunctionDef(name):
                self._check_name_is_unused(name, node)
                self.functions.append(node)
                self.return_types[name] = _unparse_annotation(node.returns)
            case ast.ImportFrom() | ast.Expr(ast.Constant(str())):
                pass
            case _:
                raise _create_error(
                    node, "a kernel file may define only numbers, named tuples and functions"
                )

    def _check_name_is_unused(self, name: str, node: ast.stmt) -> None:
        if name in self.constants or name in self.records or name in self.return_types:
            raise _create_error(node, "another kernel file defines this name")


class _FunctionTranslator:
    """Translates one function, inferring the type of each local from its first assignment."""

    def __init__(self, symbols: _SymbolTable, node: ast.FunctionDef) -> None:
        self.symbols, self.node = symbols, node
        self.parameters = {arg.arg: _unparse_annotation(arg.annotation) for arg in node.args.args}
        self.variables = dict(self.parameters)

    def generate_lines(self) -> list[str]:
        body = list(self._translate_block(self.node.body))
        type_names = [_unparse_annotation(self.node.returns), *self.parameters.values()]
        inline = "inline " * any(map(self.symbols.contains_vector, type_names))
        declarations = [
            f"    cdef {_get_c_type(type_name)} v_{name}"
            for name, type_name in self.variables.items()
            if name not in self.parameters
        ]
        return [
            f"cdef {inline}{_format_signature(self.node)} noexcept nogil:",
            *declarations,
            *body,
        ]

    def _translate_block(self, body: list[ast.stmt]) -> Iterator[str]:
        return ("    " + line for node in body for line in self._translate_statement(node))

    def _translate_statement(self, node: ast.stmt) -> Iterator[str]:
        match node:
            case ast.Expr(ast.Constant(str())):
                pass
            case ast.Expr(value):
                yield self._translate_expression(value)
            case ast.Return(value):
                yield f"return {self._translate_expression(value) if value else ''}"
            case ast.Break() | ast.Continue():
                yield ast.unparse(node)
            case ast.Assign(targets, value):
                code, type_name = self._translate_with_type(value)
                yield " = ".join(
                    [*(self._translate_target(target, type_name) for target in targets), code]
                )
            case ast.AugAssign(target, operator, value):
                code, type_name = self._translate_with_type(ast.BinOp(target, operator, value))
                yield f"{self._translate_target(target, type_name)} = {code}"
            case ast.If(test, body, else_branch):
                yield f"if {self._translate_condition(test)}:"
                yield from self._translate_block(body)
                if else_branch:
                    yield "else:"
                    yield from self._translate_block(else_branch)
            case ast.While(test, body, []):
                yield f"while {self._translate_condition(test)}:"
                yield from self._translate_block(body)
            case ast.For(target, ast.Call(ast.Name("range"), bounds), body, []):
                bound_codes = [self._translate_expression(bound) for bound in bounds]
                if len(bound_codes) == 3 and not (bound_codes[2].isdigit() and int(bound_codes[2])):
                    raise _create_error(node, "the step of a range must be a positive constant")
                loop_variable = self._translate_target(target, "int")
                yield f"for {loop_variable} in range({', '.join(bound_codes)}):"
                yield from self._translate_block(body)
            case _:
                raise _create_error(node, "this statement is not in the dialect")

    def _translate_target(self, node: ast.expr, type_name: str) -> str:
        match node:
            case ast.Name(name) if self.variables.setdefault(name, type_name) == type_name:
                return f"v_{name}"
            case ast.Subscript():
                element, element_type = self._translate_subscript(node)
                if (element_type, type_name) != ("int", "float"):
                    return element
        raise _create_error(node, f"cannot be assigned a value of type {type_name}")

    def _translate_subscript(self, node: ast.Subscript) -> TypedCode:
        pointer, type_name = self._translate_with_type(node.value)
        index, index_type = self._translate_with_type(node.slice)
        if type_name not in ELEMENT_TYPES or index_type != "int":
            raise _create_error(node, f"cannot index {type_name} with {index_type}")
        if _is_negative(node.slice):
            raise _create_error(node, "a negative index does not count from the end")
        return f"{pointer}[{index}]", ELEMENT_TYPES[type_name]

    def _translate_condition(self, node: ast.expr) -> str:
        """Return code for the truth value of `node`."""
        if isinstance(node, ast.BoolOp):
            separator = f" {_get_operator_symbol(node, node.op)} "
            return f"({separator.join(map(self._translate_condition, node.values))})"
        code, type_name = self._translate_with_type(node)
        return code if type_name == "bool" else f"({code} != 0)"

    def _translate_expression(self, node: ast.expr) -> str:
        return self._translate_with_type(node)[0]

    def _translate_with_type(self, node: ast.expr) -> TypedCode:
        match node:
            case ast.Constant(int() | float() as value):
                return repr(value), type(value).__name__
            case ast.Name("NAN"):
                return "NAN", "float"
            case ast.Name(name) if name in self.variables:
                return f"v_{name}", self.variables[name]
            case ast.Name(name) if name in self.symbols.constants:
                return self._translate_with_type(ast.Constant(self.symbols.constants[name]))
            case ast.Attribute(record, field):
                code, type_name = self._translate_with_type(record)
                return f"{code}.f_{field}", self.symbols.records[type_name][field]
            case ast.Subscript():
                element, type_name = self._translate_subscript(node)
                return f"(<{_get_c_type(type_name)}>{element})", type_name
            case ast.UnaryOp(ast.Not(), operand):
                return f"(not {self._translate_condition(operand)})", "bool"
            case ast.UnaryOp(ast.USub(), operand):
                code, type_name = self._translate_with_type(operand)
                return f"(- {code})", type_name
            case ast.BoolOp(_, operands):
                if any(self._translate_with_type(operand)[1] != "bool" for operand in operands):
                    raise _create_error(
                        node, "outside a condition, `and` and `or` take only booleans"
                    )
                return self._translate_condition(node), "bool"
            case ast.Compare(left, [relation], [right]):
                left_code, right_code = map(self._translate_expression, (left, right))
                return f"({left_code} {_get_operator_symbol(node, relation)} {right_code})", "bool"
            case ast.IfExp(test, then_branch, else_branch):
                code, type_name = self._translate_with_type(then_branch)
                other_code, other_type = self._translate_with_type(else_branch)
                if type_name != other_type:
                    raise _create_error(
                        node, f"the branches have different types: {type_name}, {other_type}"
                    )
                return f"({code} if {self._translate_condition(test)} else {other_code})", type_name
            case ast.BinOp():
                return self._translate_arithmetic(node)
            case ast.Call(ast.Name(name), args, []):
                return self._translate_call(
                    node, name, [self._translate_with_type(arg) for arg in args]
                )
        raise _create_error(node, "this expression is not in the dialect")

    def _translate_arithmetic(self, node: ast.BinOp) -> TypedCode:
        left, type_name = self._translate_with_type(node.left)
        right, other_type = self._translate_with_type(node.right)
        operator = type(node.op).__name__
        if type_name == other_type == "Vector" and operator in VECTOR_OPERATORS:
            return f"fm_{operator}({left}, {right})", type_name
        if type_name in ELEMENT_TYPES and other_type == "int" and operator == "Add":
            return f"({left} + {right})", type_name
        if not {type_name, other_type} <= {"int", "float"}:
            raise _create_error(node, f"no such operation on {type_name} and {other_type}")
        if type_name == other_type == "int" and operator == "Div":
            raise _create_error(node, "`/` on integers truncates in C; use `//` or a float")
        if operator in ("FloorDiv", "Mod") and (
            "float" in (type_name, other_type)
            or _is_negative(node.left)
            or _is_negative(node.right)
        ):
            raise _create_error(node, "`//` and `%` match C only on non-negative integers")
        if operator == "LShift":  # C would shift a literal in 32 bits.
            left = f"(<int64_t>{left})"
        result_type = type_name if type_name == other_type else "float"
        return f"({left} {_get_operator_symbol(node, node.op)} {right})", result_type

    def _translate_call(self, node: ast.expr, name: str, args: list[TypedCode]) -> TypedCode:
        argument_code = ", ".join(code for code, _ in args)
        if name == "int":
            return f"(<int64_t>{argument_code})", "int"
        if name in ("min", "max") and len({type_name for _, type_name in args}) == 1:
            type_name = args[0][1]
            cast_arguments = ", ".join(f"<{_get_c_type(type_name)}>{code}" for code, _ in args)
            return f"{name}({cast_arguments})", type_name
        if name in self.symbols.records:
            return f"{name}({argument_code})", name
        if name in self.symbols.return_types:
            return f"fm_{name}({argument_code})", self.symbols.return_types[name]
        raise _create_error(node, "this call is not in the dialect")
