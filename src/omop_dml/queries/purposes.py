"""Every statement says what it is for, and `omop-dml sql` prints that above it."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Statement = TypeVar("Statement", bound=Any)


def described(statement: Statement, text: str) -> Statement:
    return statement.execution_options(purpose=text)


def purpose(
    text: str,
) -> Callable[[Callable[Arguments, Statement]], Callable[Arguments, Statement]]:
    """For a function whose statement always has the same one."""

    def decorate(build: Callable[Arguments, Statement]) -> Callable[Arguments, Statement]:
        @wraps(build)
        def with_purpose(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Statement:
            return described(build(*args, **kwargs), text)

        return with_purpose

    return decorate


def purpose_of(statement: Any) -> str:
    return str(statement.get_execution_options()["purpose"])
