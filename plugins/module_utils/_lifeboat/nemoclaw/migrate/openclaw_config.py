"""Merge a saved openclaw.json with the one that a new image generated, by NemoClaw's rules. No I/O."""

from __future__ import annotations

import copy
from typing import Any

Tree = dict[str, Any]

_MANAGED_CHANNELS = ("discord", "googlechat", "slack", "msteams", "telegram", "openclaw-weixin", "whatsapp")
# The image's value wins for these keys, and they are removed if it has none. Elsewhere the saved value wins.
_IMAGE_OWNED = (
    *("gateway", "proxy", "diagnostics", "tools.web.search", "tools.toolSearch"),
    *("plugins.entries.brave", "plugins.entries.tavily"),
    *(f"channels.{name}" for name in _MANAGED_CHANNELS),
)
_PRIMARY = "agents.defaults.model.primary"


def merged(saved: Tree, fresh: Tree) -> Tree:
    """Return the saved configuration merged over the fresh one, except where the image's value must win."""
    is_malformed = {key: not isinstance(saved.get(key), dict) for key in ("channels", "models", "plugins", "tools")}
    result: Tree = _overlay(fresh, {key: value for key, value in saved.items() if not is_malformed.get(key)})
    for path in _IMAGE_OWNED:
        _copy_or_remove(result, fresh, *path.split("."))
    for name, provider in _tree_at(fresh, "models.providers").items():
        _merge_provider(
            _tree_at(result, "models.providers"), name, _tree_at(saved, "models.providers").get(name), provider
        )
    if isinstance(result.get("plugins"), dict):
        _merge_plugins(result["plugins"], _tree_at(saved, "plugins"), _tree_at(fresh, "plugins"))
    if isinstance(primary := _value_at(fresh, _PRIMARY), str):
        _copy_or_remove(result, fresh, *_PRIMARY.split("."))
        if agent := _main_agent(_value_at(result, "agents.list")):
            agent["model"] = primary
    for path in ("tools.web", "plugins.allow", "plugins.deny", "plugins.slots", "plugins.load", "plugins"):
        if _value_at(result, path) in ({}, []):
            _copy_or_remove(result, {}, *path.split("."))
    return result


def _overlay(under: Any, over: Any) -> Any:
    """Deep-merge `over` onto `under`, into a copy."""
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return copy.deepcopy(over)
    return {key: _overlay(under.get(key), over[key] if key in over else under[key]) for key in {**under, **over}}


def _value_at(tree: Any, path: str) -> Any:
    for key in path.split("."):
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


def _tree_at(tree: Any, path: str) -> Tree:
    return found if isinstance(found := _value_at(tree, path), dict) else {}


def _copy_or_remove(result: Tree, fresh: Any, key: str, *below: str) -> None:
    """Copy the value at one key path from `fresh` into `result`, or remove it if `fresh` has none."""
    has_key = isinstance(fresh, dict) and key in fresh
    if below and isinstance(result.get(key), dict):
        _copy_or_remove(result[key], fresh[key] if has_key else None, *below)
    elif has_key:
        result[key] = copy.deepcopy(fresh[key])
    elif not below:
        result.pop(key, None)


def _merge_provider(providers: Tree, name: str, saved: Any, fresh: Any) -> None:
    if not (isinstance(fresh, dict) and isinstance(provider := providers.get(name), dict)):
        providers[name] = copy.deepcopy(fresh)
        return
    for key in ("baseUrl", "api", "apiKey"):
        _copy_or_remove(provider, fresh, key)
    if isinstance(fresh.get("models"), list):
        saved_models = {
            each["id"]: each
            for each in reversed(_trees_in(_value_at(saved, "models")))
            if isinstance(each.get("id"), str)
        }
        provider["models"] = copy.deepcopy(fresh["models"])
        for model in _trees_in(provider["models"]):
            if isinstance(model.get("id"), str):
                from_saved = {
                    key: value for key, value in saved_models.get(model["id"], {}).items() if key not in ("id", "name")
                }
                model.update(_overlay(model, from_saved))


def _merge_plugins(plugins: Tree, saved: Tree, fresh: Tree) -> None:
    plugins.pop("installs", None)
    for section in ("entries", "slots"):
        for name in _tree_at(fresh, section):
            _copy_or_remove(plugins, fresh, section, name)
    for kind, opposite in (("allow", "deny"), ("deny", "allow")):
        from_saved = [name for name in _strings_in(saved.get(kind)) if name not in _strings_in(fresh.get(opposite))]
        plugins[kind] = list(dict.fromkeys([*_strings_in(fresh.get(kind)), *from_saved]))
    if "paths" in _tree_at(plugins, "load"):
        both = [*_strings_in(_value_at(fresh, "load.paths")), *_strings_in(_value_at(saved, "load.paths"))]
        plugins["load"]["paths"] = list(dict.fromkeys(both))


def _main_agent(agents: Any) -> Tree | None:
    """Return the agent that must use the primary model, if it names a model of its own."""
    named = [agent for agent in _trees_in(agents) if agent.get("id") == "main"]
    candidates = named[:1] or [agent for agent in _trees_in(agents) if agent.get("default") is True]
    return next((agent for agent in candidates if isinstance(agent.get("model"), str)), None)


def _trees_in(value: Any) -> list[Tree]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _strings_in(value: Any) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []
