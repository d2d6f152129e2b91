"""Merge a saved openclaw.json with the one that a new image generated, by NemoClaw's rules. No I/O."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

Tree = dict[str, Any]

_MANAGED_CHANNELS = ("discord", "googlechat", "slack", "msteams", "telegram", "openclaw-weixin", "whatsapp")
# The image has the last word on these, also by lacking them. Elsewhere the saved value wins.
_THE_IMAGES = (
    *("gateway", "proxy", "diagnostics", "tools.web.search", "tools.toolSearch"),
    *("plugins.entries.brave", "plugins.entries.tavily"),
    *(f"channels.{name}" for name in _MANAGED_CHANNELS),
)
_PRIMARY = "agents.defaults.model.primary"


def merged(saved: Tree, fresh: Tree) -> Tree:
    is_malformed = {key: not isinstance(saved.get(key), dict) for key in ("channels", "models", "plugins", "tools")}
    result: Tree = _overlay(fresh, {key: value for key, value in saved.items() if not is_malformed.get(key)})
    for place in _THE_IMAGES:
        _follow(result, fresh, *place.split("."))
    for name, provider in _tree_at(fresh, "models.providers").items():
        _merge_provider(
            _tree_at(result, "models.providers"), name, _tree_at(saved, "models.providers").get(name), provider
        )
    if isinstance(result.get("plugins"), dict):
        _merge_plugins(result["plugins"], _tree_at(saved, "plugins"), _tree_at(fresh, "plugins"))
    if isinstance(primary := _at(fresh, _PRIMARY), str):
        _follow(result, fresh, *_PRIMARY.split("."))
        for agent in _main_agent(_at(result, "agents.list")):
            agent["model"] = primary
    for place in ("tools.web", "plugins.allow", "plugins.deny", "plugins.slots", "plugins.load", "plugins"):
        if _at(result, place) in ({}, []):
            _follow(result, {}, *place.split("."))
    return result


def _overlay(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return copy.deepcopy(over)
    return {key: _overlay(under.get(key), over[key] if key in over else under[key]) for key in {**under, **over}}


def _at(tree: Any, place: str) -> Any:
    for key in place.split("."):
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


def _tree_at(tree: Any, place: str) -> Tree:
    return found if isinstance(found := _at(tree, place), dict) else {}


def _follow(result: Tree, fresh: Any, key: str, *below: str) -> None:
    """Make `result` agree with `fresh` at one place."""
    has_it = isinstance(fresh, dict) and key in fresh
    if not below:
        result.update({key: copy.deepcopy(fresh[key])}) if has_it else result.pop(key, None)
    elif isinstance(result.get(key), dict):
        _follow(result[key], fresh[key] if has_it else None, *below)
    elif has_it:
        result[key] = copy.deepcopy(fresh[key])


def _merge_provider(providers: Tree, name: str, saved: Any, fresh: Any) -> None:
    if not (isinstance(fresh, dict) and isinstance(provider := providers.get(name), dict)):
        providers[name] = copy.deepcopy(fresh)
        return
    for key in ("baseUrl", "api", "apiKey"):
        _follow(provider, fresh, key)
    if isinstance(fresh.get("models"), list):
        tuned = {each["id"]: each for each in reversed(_trees(_at(saved, "models"))) if isinstance(each.get("id"), str)}
        provider["models"] = copy.deepcopy(fresh["models"])
        for model in _trees(provider["models"]):
            if isinstance(model.get("id"), str):
                own = {key: value for key, value in tuned.get(model["id"], {}).items() if key not in ("id", "name")}
                model.update(_overlay(model, own))


def _merge_plugins(plugins: Tree, saved: Tree, fresh: Tree) -> None:
    plugins.pop("installs", None)
    for section in ("entries", "slots"):
        for name in _tree_at(fresh, section):
            _follow(plugins, fresh, section, name)
    for kind, opposite in (("allow", "deny"), ("deny", "allow")):
        own = [name for name in _texts(saved.get(kind)) if name not in _texts(fresh.get(opposite))]
        plugins[kind] = list(dict.fromkeys([*_texts(fresh.get(kind)), *own]))
    if "paths" in _tree_at(plugins, "load"):
        both = [*_texts(_at(fresh, "load.paths")), *_texts(_at(saved, "load.paths"))]
        plugins["load"]["paths"] = list(dict.fromkeys(both))


def _main_agent(agents: Any) -> Iterator[Tree]:
    """The one that follows the primary model, if it names a model by itself."""
    named = [agent for agent in _trees(agents) if agent.get("id") == "main"]
    candidates = named[:1] or [agent for agent in _trees(agents) if agent.get("default") is True]
    yield from [agent for agent in candidates if isinstance(agent.get("model"), str)][:1]


def _trees(value: Any) -> list[Tree]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _texts(value: Any) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []
