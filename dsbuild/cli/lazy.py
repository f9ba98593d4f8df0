"""A click group that can list its commands without importing them."""

import importlib
from collections.abc import Mapping
from typing import Any

import click


class LazyGroup(click.Group):
    def __init__(self, *args: Any, modules: Mapping[str, tuple[str, str]], **kwargs: Any) -> None:
        """`modules` maps a command's name to the module that holds `command`, and a summary."""
        super().__init__(*args, **kwargs)
        self._modules = modules
        for name, (_, summary) in modules.items():
            self.add_command(click.Command(name, short_help=summary))  # a stand-in, for listings

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if name and name in self._modules:
            command = importlib.import_module(f"dsbuild.cli.{self._modules[name][0]}").command
        return name, command, rest
