"""Split rules: expressions that select rows, such as `x >= 7 and shape == "cube"`. They are parsed, never executed."""

import ast
import keyword
import operator
import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from vecstudy.errors import StudyError, check_choice, match_names

COMPARISONS = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
SYNTAX_HELP = (
    'A rule compares factors with values and joins them with and, or, not: x >= 7 and shape in ["cube", "cone"]. '
    "Write _ for a space in a factor's name."
)
KEYWORDS = set(keyword.kwlist) - {"and", "or", "not", "in", "True", "False", "None"}
KEYWORD_SUFFIX = "__keyword"
TOKEN_PATTERN = r"""\w+|"[^"]*"|'[^']*'"""


def is_rule(split: str) -> bool:
    """Return whether `split` is an expression rather than a split name."""
    return bool(re.search(r"[<>=]|\bin\b", split))


def _parse_rule(rule: str) -> ast.expr:
    """Parse `rule`, allowing Python keywords such as `class` as factor names."""
    text = unicodedata.normalize("NFC", rule).strip().translate(str.maketrans("“”‘’", "\"\"''"))
    escaped = re.sub(TOKEN_PATTERN, lambda token: token[0] + KEYWORD_SUFFIX * (token[0] in KEYWORDS), text)
    try:
        tree = ast.parse(escaped, mode="eval").body
    except SyntaxError as error:
        cause = "is an == written as =?" if re.search(r"(?<![<>=!])=(?!=)", text) else error.msg
        raise StudyError(f"The rule {rule!r} cannot be parsed ({cause}). {SYNTAX_HELP}") from error
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = node.id.removesuffix(KEYWORD_SUFFIX)
    return tree


def normalize_rule(rule: str, values: pd.DataFrame) -> str:
    """Return the canonical form of `rule`, so that whitespace and quote style do not change a run's key.

    The factor `values` are rounded, so a float literal that rounds to a value of its factor is replaced by that value.
    """
    tree = _parse_rule(rule)
    for comparison in (node for node in ast.walk(tree) if isinstance(node, ast.Compare)):
        nodes = list(ast.walk(comparison))
        literals = [node for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, float)]
        for name in (node for node in nodes if isinstance(node, ast.Name) and literals):
            column = values[_resolve_name(name, list(values))]
            if pd.api.types.is_float_dtype(column):
                _round_literals(literals, set(column.abs().unique()))  # AST literals are unsigned
    return ast.unparse(tree)


def _round_literals(literals: list[Any], magnitudes: set[float]) -> None:
    for literal in literals:
        if literal.value not in magnitudes and round_factor_value(literal.value) in magnitudes:
            literal.value = round_factor_value(literal.value)


def _resolve_name(node: ast.Name, factor_names: list[str]) -> str:
    by_identifier = {re.sub(r"\W", "_", name): name for name in factor_names}
    return by_identifier[match_names("factor (text needs quotes)", [node.id], list(by_identifier))[0]]


def get_factor_names(rule: str, factor_names: list[str]) -> list[str]:
    """Return the `factor_names` that `rule` references."""
    referenced = {
        _resolve_name(node, factor_names) for node in ast.walk(_parse_rule(rule)) if isinstance(node, ast.Name)
    }
    return [name for name in factor_names if name in referenced]


def select_rows(rule: str, values: pd.DataFrame) -> np.ndarray:
    """Evaluate `rule` on the factor `values` [N, K], and return a boolean mask [N].

    In `rule`, `_` replaces any character of a factor name that is invalid in a Python identifier.
    """

    def evaluate_operand(node: ast.expr) -> Any:
        if isinstance(node, ast.Name):
            return values[_resolve_name(node, list(values))]
        try:
            return ast.literal_eval(node)
        except ValueError:
            raise StudyError(f"{ast.unparse(node)!r} is neither a factor nor a value. {SYNTAX_HELP}") from None

    def compare_operands(left: Any, op: ast.cmpop, right: Any) -> np.ndarray:
        if isinstance(op, ast.In | ast.NotIn) and isinstance(right, list | tuple | set):
            return np.any([compare_operands(left, ast.Eq(), item) for item in right], 0) != isinstance(op, ast.NotIn)
        column, value = (left, right) if isinstance(left, pd.Series) else (right, left)
        if not isinstance(column, pd.Series) or type(op) not in COMPARISONS or isinstance(value, list | tuple | set):
            raise StudyError(f"The rule {rule!r} has an unsupported comparison. {SYNTAX_HELP}")
        if isinstance(column.dtype, pd.CategoricalDtype):
            if not isinstance(op, ast.Eq | ast.NotEq) or isinstance(value, pd.Series):
                raise StudyError(f"The factor {column.name!r} is text: it supports only ==, != and in, with literals.")
            check_choice(f"value of {column.name}", value := str(value).strip().casefold(), column.cat.categories)
            return COMPARISONS[type(op)](column, value).to_numpy()
        if not pd.api.types.is_numeric_dtype(pd.Series(value)):
            raise StudyError(f"The factor {column.name!r} is numeric, so it must be compared with a number.")
        return COMPARISONS[type(op)](left, right).to_numpy()

    def evaluate_mask(node: ast.expr) -> np.ndarray:
        if isinstance(node, ast.BoolOp):
            reduction = np.all if isinstance(node.op, ast.And) else np.any
            return reduction([evaluate_mask(part) for part in node.values], 0)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return ~evaluate_mask(node.operand)
        if not isinstance(node, ast.Compare):
            raise StudyError(f"{ast.unparse(node)!r} is not a comparison. {SYNTAX_HELP}")
        operands = [evaluate_operand(operand) for operand in (node.left, *node.comparators)]
        return np.all([compare_operands(*parts) for parts in zip(operands, node.ops, operands[1:], strict=False)], 0)

    return evaluate_mask(_parse_rule(rule))


def round_factor_value(value: float) -> float:
    """Round `value` to 6 significant digits, unless it is an integer."""
    return float(f"{value:.6g}") if value % 1 else value
