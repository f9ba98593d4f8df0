"""What a newcomer meets first: `--help`, the Tab key, and the spelling of choices."""

import re
import shlex
import subprocess
import sys

import click
import pytest
from click.shell_completion import ShellComplete

from dsbuild.cli.main import COMMANDS, main
from dsbuild.cli.spec_flags import given_flags
from dsbuild.spec import Spec

LEAVES = [*(name for name in COMMANDS if name != "policy"), "policy eval", "policy import"]


def parsed(words, lenient=False):
    """The context of a command line, which is not run."""
    context = click.Context(main, **main.context_settings)
    while isinstance(context.command, click.Group):
        name, command, words = context.command.resolve_command(context, words)
        context = click.Context(command, context, name, resilient_parsing=lenient)
    context.command.parse_args(context, words)
    return context


def offered(line):
    *words, typed = line.split(" ")
    items = ShellComplete(main, {}, "dsbuild", "_DSBUILD_COMPLETE").get_completions(words, typed)
    return [item.value if item.type == "plain" else f"<{item.type}>" for item in items]


@pytest.mark.parametrize("name", ["", *LEAVES])
def test_help_starts_with_examples_that_parse(cli, name):
    usage, _, examples, *_ = cli(*name.split(), "--help").stdout.split("\n\n")
    for line in examples.splitlines():
        program, *words = shlex.split(line.partition(" > ")[0], comments=True)
        assert program == "dsbuild" and " ".join(words).startswith(name), usage
        given = parsed(words).params
        if words[0] == "build":
            fields = given_flags({field: given[field] for field in Spec.model_fields})
            for game in fields.get("env", "coinrun").split(","):
                Spec.parse(fields | {"env": game})


@pytest.mark.parametrize("name", ["build", "extend"])
def test_long_help_has_each_option_once_in_a_short_section(cli, name):
    sections = re.findall(r"^(\w.*):\n((?:  .*\n)+)", cli(name, "--help").stdout, re.MULTILINE)
    listed = {title: re.findall(r"^  (-[\w-]+)", text, re.MULTILINE) for title, text in sections}
    assert next(iter(listed)) == "Common options" and listed["Other options"] == ["-h"]
    assert {"--env", "--policy", "--total-episodes-train"} < {*listed["Common options"]}
    assert "--partition" in listed["With --executor slurm"]
    assert max(map(len, listed.values())) <= 14
    options = [p for p in parsed([name], lenient=True).command.params if p.opts[0][0] == "-"]
    shown = [flag for flags in listed.values() for flag in flags]
    assert sorted(shown) == sorted(["-h", *(option.opts[0] for option in options)])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("bu", ["build"]),
        ("build --chunk", ["--chunk-size", "--chunks-per-file"]),
        ("build --env c", ["caveflyer", "chaser", "climber", "coinrun"]),
        ("build --env=A", ["all"]),
        ("build --env maze,m", ["maze,miner"]),
        ("build --policy r", ["<file>", "random", "runner"]),
        ("build --indexing action-", ["action_t", "action_t_reward_t-1"]),
        ("build --distribution-mode e", ["easy", "extreme"]),
        ("build --ground-truth mask,", ["mask,state", "mask,instances"]),
        ("build --env-option use_b", ["use_backgrounds=false"]),
        ("build --executor ", ["local", "slurm", "ray"]),
        ("build --engine e", ["envpool"]),
        ("build --keep-outcome u", []),
        ("build --seed ", []),
        ("build -o da", ["<dir>"]),
        ("build ", ["<file>"]),
        ("export ", ["<dir>"]),
        ("export data --format a", ["array_record"]),
        ("policy eval pp", ["<file>", "ppo"]),
    ],
)
def test_the_tab_key_offers(line, expected):
    assert offered(line) == expected


def test_the_line_in_the_help_turns_on_completion_in_bash(cli, tmp_path):
    (tmp_path / "dsbuild").write_text(f'#!/bin/sh\nexec {sys.executable} -m dsbuild "$@"\n')
    (tmp_path / "dsbuild").chmod(0o755)
    script = f"""
        PATH={shlex.quote(str(tmp_path))}:$PATH
        {re.search("eval .*", cli("--help").stdout)[0]}
        COMP_WORDS=(dsbuild build --policy pp) COMP_CWORD=3
        _dsbuild_completion dsbuild
        echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.check_output(["bash", "-c", script], text=True) == "ppo\n"


@pytest.mark.parametrize("name", LEAVES)
def test_every_choice_of_every_flag_takes_either_spelling(name):
    context = parsed(name.split(), lenient=True)
    for option in context.command.params:
        for choice in re.findall(r"[^][|{}]+", option.make_metavar(context)):
            is_field = option.name in Spec.model_fields and "|" in (option.metavar or "")
            for typed in (choice.replace("_", "-"), choice.replace("-", "_").upper()):
                if isinstance(option.type, click.Choice):
                    assert option.type.convert(typed, option, context) == choice
                elif is_field:
                    envs = {"gymnasium": "gymnasium:A", "ended": "gymnasium:A", "layout": "coinrun"}
                    env = envs.get(choice, "dodgeball")
                    written, meant = (Spec(env=env, **{option.name: v}) for v in (typed, choice))
                    assert written == meant


def test_a_codecs_setting_takes_either_spelling():
    assert Spec(compression="ZSTD:-3,window-log:20").compression == "zstd:-3,window_log:20"
