"""Helpers for the public filters."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from ansible.errors import AnsibleFilterError
from jinja2 import Undefined

from ._report.schema import ReportError
from ._report.wording import plain
from ._unsafe import mark_unsafe


def public_filter(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a filter so that its errors name it, and Ansible evaluates nothing in its result."""

    @functools.wraps(function)
    def call(value: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(value, Undefined):
            value._fail_with_undefined_error()
        try:
            return mark_unsafe(function(value, *arguments, **options))
        except ReportError as error:
            raise AnsibleFilterError(plain(f"{function.__name__}: {error}")) from None

    return call


def is_report(value: Any) -> bool:
    return isinstance(value, Mapping) and "hosts" in value
