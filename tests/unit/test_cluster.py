import re
import subprocess
from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.repositories import write
from torchsmith.builders.unity import costs
from torchsmith.builders.unity.groups import parse_groups
from torchsmith.cli import program
from torchsmith.cluster.shards import Step, deal
from torchsmith.config import options
from torchsmith.facts import catalog
from torchsmith.host import resources


@given(st.lists(st.floats(0.1, 400), max_size=60), st.integers(1, 70))
def test_every_step_lands_in_one_shard_and_no_move_would_shorten_the_longest(seconds, count):
    steps = [Step(str(index), "", cost) for index, cost in enumerate(seconds)]
    shards = deal(steps, count)
    assert len(shards) == count and sorted((step for shard in shards for step in shard), key=steps.index) == steps
    loads = [sum(step.seconds for step in shard) for shard in shards]
    assert all(
        load - shard[-1].seconds <= min(loads) + 1e-6 for load, shard in zip(loads, shards, strict=True) if shard
    )


def test_a_combined_file_costs_more_than_a_member_and_less_than_all_apart(tmp_path):
    write(
        tmp_path,
        {"a.cpp": "x" * 50_000, "b.cpp": "y" * 50_000, "build/both.cpp": '#include "../a.cpp"\n#include "../b.cpp"\n'},
    )
    known = costs.Costs(costs.parse(costs.format_costs({"seen.o": 9})))
    one, both = (known.seconds("new.o", tmp_path / name, tmp_path) for name in ("a.cpp", "build/both.cpp"))
    assert one < both < 2 * one and known.seconds("seen.o", tmp_path / "a.cpp", tmp_path) == 9


@given(st.builds(options.Options, jobs=st.none() | st.integers(1, 99), python=st.none(), tag=st.none() | st.text(min_size=1),
                 set=st.lists(st.text().map("A={}".format)).map(tuple), no_unity=st.sampled_from([None, True])))  # fmt: skip
def test_options_survive_the_command_line(given_options):
    assert program.parse_options(options.as_arguments(given_options)) == given_options


def test_slurms_grant_limits_cores_and_memory(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "512")
    assert (resources.cores(), resources.memory_gb()) == (1, 0.5)


def test_a_dry_run_prints_scripts_in_which_text_stays_text(torchsmith, folder, tmp_path):
    write(folder, {"torchsmith.toml": "[slurm]\npartition = 'long'\ntime = 90\ngpus = 2\naccount = 'mine'\n"})
    odd = f'NOTE=it\'s "$(touch {tmp_path}/ran)" `a` b'
    flags = ("--session", "build-cuda130-gcc12", "--arch", "H100", "--account", "ours", "--shards", "16", "--set", odd)
    printed = torchsmith("submit", *flags, "--dry-run").ok().out
    prepare, shard, build, verify = printed.split("# sbatch ")[1:]
    assert "--array=1-16" in shard and "afterok:PREPARE,afterany:SHARD" in build and "--arch=9.0" in prepare
    assert all(f"#SBATCH --{text}\n" in build for text in ("partition=long", "time=90", "account=ours", "mem=32G"))
    assert re.findall("--gres=.*", printed) == ["--gres=gpu:2"] and "--require-gpu" in verify
    words = re.search(r"^command=.*", build, re.M)[0] + '; printf "%s\\n" "${command[@]}"'
    assert f"--set={odd}" in subprocess.check_output(["bash", "-c", words], text=True).splitlines()
    assert {path.name for path in tmp_path.rglob("*")} == {"my checkout", "torchsmith.toml", "gitconfig"}


def test_the_extensions_shards_wait_for_torchs(torchsmith):
    printed = torchsmith("submit", "--session", "build-cpu-gcc12", "--shards", "4", "--shard-extensions", "--dry-run")
    assert re.findall(r"^# sbatch --parsable (?:--dependency=)?(.*)", printed.ok().out, re.M)[2:5] == [
        "afterok:PREPARE,afterany:SHARD prepare-extensions.sh",
        "afterok:PREPARE-EXTENSIONS shard-extensions.sh",
        "afterok:PREPARE-EXTENSIONS,afterany:SHARD-EXTENSIONS build.sh",
    ]
    assert printed.out.count('--file="$folder/shard-extensions.json"') == 2 and printed.out.count("--extensions") == 1


@pytest.mark.parametrize(
    ("flags", "advice"),
    [(["--time", "4h"], "4:00:00"), (["--memory", "lots"], "64G"), (["--partition", "a\n#SBATCH --x"], "short,long"),
     (["--cores", "0"], "16"), (["--shards", "0"], "from 1"), (["--shards", "few"], "whole number"),
     (["--gpus", "a100"], "a100:1"), (["--until", "torch"], "every step"), (["--shard-extensions"], "--shards 4")],
)  # fmt: skip
def test_bad_resources_say_the_way_out(torchsmith, flags, advice):
    outcome = torchsmith("submit", "--session", "build-cpu-gcc12", "--dry-run", *flags)
    assert outcome.code == 2 and advice in outcome.err


@pytest.mark.parametrize("path", sorted(catalog.DATA.glob("costs/*.txt")), ids=lambda path: path.stem)
def test_kept_costs_are_those_of_the_kept_groups(path):
    kept = parse_groups((catalog.DATA / "unity" / path.name).read_text())
    firsts = {(PurePosixPath(group[0]).name.partition(".")[0], len(group)) for group in kept}
    steps = (re.search(r"([^/.]+)[^/]* of (\d+) files$", step) for step in costs.Costs.of(path.stem).measured)
    measured = {(step[1], int(step[2])) for step in steps if step}
    # A CPU build leaves out the CUDA files of a few groups.
    assert len(measured & firsts) > 0.95 * len(measured)


@pytest.mark.parametrize(
    ("source", "measured"),
    [
        ("aten/src/ATen/native/transformers/cuda/flash_attn/kernels/flash_bwd_hdim128_fp16_sm80.cu", 169),
        ("third_party/flash-attention/csrc/flash_attn/src/flash_fwd_hdim64_fp16_sm80.cu", 136),
        ("aten/src/ATen/native/transformers/cuda/mem_eff_attention/kernels/cutlassB_f16_aligned_k64.cu", 28),
    ],
)
def test_a_short_file_of_attention_kernels_is_expected_to_take_about_what_2_6s_did(tmp_path, source, measured):
    write(tmp_path, {source: "x" * 500})
    assert costs.estimate([tmp_path / source], tmp_path) == pytest.approx(measured, rel=0.3)
