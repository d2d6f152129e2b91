"""Inputs that are almost right, which reach further into a parser than noise does."""

import copy
import json
import os

from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Code, Failure
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

_EXAMPLES = os.environ.get("LIFEBOAT_FUZZ")
fuzz = settings(
    max_examples=int(_EXAMPLES or 60),
    derandomize=not _EXAMPLES,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

_ODD_TEXT = ["", " ", "\0", "\n", "/", "../x", "a/b", "-1", "0", "\u00b2", "\u0663", "http://[", "9" * 5000, "\ud800"]
_ODD_VALUES = [None, True, False, 0, -1, 1.5, 65536, 10**400, float("inf"), float("nan"), [], {}, [[]], [None]]
_ODD_SYNTAX = ["[" * 3000, '{"a":' * 3000, "\ufeff", "\r\n", "\x1b[", "!!bool ", "*a", "&a ", "<<: ", "2026-13-45"]
values = st.sampled_from([*_ODD_TEXT, *_ODD_VALUES]) | st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=4,
)


def places_in(holder):
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], (dict, list)):
            yield from places_in(holder[key])


@st.composite
def altered(draw, *samples):
    """Draw a sample with a value or two replaced or left out."""
    root = [copy.deepcopy(draw(st.sampled_from(samples)))]
    for _ in range(draw(st.integers(1, 2))):
        places = list(places_in(root))
        holder, key = places[draw(st.integers(0, len(places) - 1))]
        if holder is root or draw(st.integers(0, 4)):
            holder[key] = copy.deepcopy(draw(values))
        else:
            del holder[key]
    return root[0]


@st.composite
def spliced(draw, *samples):
    """Draw a sample with a substring or two replaced."""
    text = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(1, 2))):
        start, length = draw(st.integers(0, len(text))), draw(st.sampled_from([0, 1, 2, 5, 20, len(text)]))
        text = (
            text[:start]
            + draw(st.sampled_from([*_ODD_TEXT, *_ODD_SYNTAX]) | st.text(max_size=5))
            + text[start + length :]
        )
    # As a reader of bytes would get it.
    return text.encode(errors="replace").decode()


def documents(*samples):
    return altered(*samples).map(json.dumps) | spliced(*map(json.dumps, samples))


def outcome(parse):
    """Return the result, or the coded failure. Anything else fails the test."""
    try:
        return parse()
    except Failure as failure:
        fault = failure
    assert fault.code is not Code.INTERNAL_ERROR
    assert len(json.dumps(fault.describe(), ensure_ascii=False).encode().splitlines()) == 1
    return fault


def code_of(parse):
    fault = outcome(parse)
    assert isinstance(fault, Failure), fault
    return fault.code.public_name
