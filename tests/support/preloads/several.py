"""As a `preload`: several others, each with its arguments."""

import importlib


def install(*preloads):
    for module, *arguments in preloads:
        importlib.import_module(module).install(*arguments)
