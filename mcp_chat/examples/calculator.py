"""An exact arithmetic server that shows each MCP primitive: tools, a resource, a resource template and a prompt."""

import operator
from collections.abc import Callable
from decimal import Context, Decimal, Inexact
from fractions import Fraction

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

Number = int | float  # with `float` alone, a large integer would be rounded
EXACT_DIGITS = 15  # the precision of a float; a longer decimal may have been rounded in transit
ROUNDED_DIGITS = 28  # the precision of a non-terminating decimal, in addition to its integer digits


def calculate_result(operation: Callable[[Fraction, Fraction], Fraction], a: Number, b: Number) -> str:
    """Return `operation(a, b)` as text, marked as rounded or approximate if it is not exact."""
    try:
        # Converting through `str` makes 0.1 exactly 1/10 instead of the nearest binary float.
        result = format_fraction(operation(Fraction(str(a)), Fraction(str(b))))
    except ZeroDivisionError:
        raise ToolError("Cannot divide by zero.") from None
    except ValueError:
        raise ToolError("The numbers must be finite, and have at most 4,300 digits.") from None
    for number in (a, b):
        if isinstance(number, float) and len(Decimal(str(number)).normalize().as_tuple().digits) > EXACT_DIGITS:
            return f"{result} (approximate: {number} has more than {EXACT_DIGITS} digits)"
    return result


def format_fraction(number: Fraction) -> str:
    """Format `number` as a decimal: exact if it terminates, otherwise rounded."""
    integer_digits = abs(int(number)).bit_length() // 3
    # This precision is sufficient for any terminating decimal.
    exact_context = Context(prec=integer_digits + 1 + number.denominator.bit_length())
    quotient = exact_context.divide(number.numerator, number.denominator)
    if not exact_context.flags[Inexact]:
        return f"{quotient:f}"
    rounded = Context(prec=integer_digits + ROUNDED_DIGITS).divide(number.numerator, number.denominator)
    return f"{rounded:f} (rounded)"


def build() -> MCPServer:
    server = MCPServer("calculator", log_level="ERROR")
    tool = server.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)

    @tool
    def add(a: Number, b: Number) -> str:
        """Add two numbers: a + b."""
        return calculate_result(operator.add, a, b)

    @tool
    def subtract(a: Number, b: Number) -> str:
        """Subtract two numbers: a - b."""
        return calculate_result(operator.sub, a, b)

    @tool
    def multiply(a: Number, b: Number) -> str:
        """Multiply two numbers: a × b."""
        return calculate_result(operator.mul, a, b)

    @tool
    def divide(a: Number, b: Number) -> str:
        """Divide two numbers: a ÷ b."""
        return calculate_result(operator.truediv, a, b)

    @server.resource("greeting://{name}")
    def greeting(name: str) -> str:
        """A greeting for anyone."""
        return f"Hello, {name}!"

    @server.resource("help://calculator")
    def manual() -> str:
        """How to use the calculator."""
        return "Each tool takes the numbers a and b. Integers are exact up to 4,300 digits, and decimals up to 15."

    @server.prompt()
    def solve(problem: str) -> str:
        """Work through a word problem with the calculator."""
        return f"Solve this step by step, and use the calculator for every sum:\n{problem}"

    return server
