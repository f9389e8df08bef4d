from pathlib import Path

import pytest

from fedrobust import InputError
from fedrobust.cli.options import overrides_from
from fedrobust.manifest.loading import load_manifest

CLEAN = """\
rounds: 2000
data:
  name: digits
  partition: one-class
clients:
  count: 10
  training: {name: momentum, lr: 0.01}
attack: {name: static-flip, count: 1}
strategy:
  aggregator: trimmed-mean
evaluation:
  diagnostics: false
  attacks: {a: {name: pgd, epsilon: 0.03137254901960784, norm: linf}}
"""


def read(content, *assignments):
    Path("m.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_manifest("m.yaml", overrides_from(assignments))


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.replace("0.01}", "1e-2}"),
        CLEAN.replace("0.01}", "'.01'}"),
        CLEAN.replace("0.03137254901960784", "8/255"),
        CLEAN.replace("0.03137254901960784", "8 / 255"),
        CLEAN.replace("2000", "2_000"),
        CLEAN.replace("2000", "2e3"),
        CLEAN.replace("count: 10", "count: 010"),
        CLEAN.replace("trimmed-mean", "Trimmed_Mean"),
        CLEAN.replace("trimmed-mean", "{name: TrimmedMean, f: 1}"),
        CLEAN.replace("one-class", "One Class").replace("linf", "L-inf"),
        CLEAN.replace("false", "No"),
        CLEAN.replace("{name: momentum,", "{<<: {name: momentum, lr: 5},"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  # né\n"),
        f"---\n{CLEAN}---\n",
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
    ],
)
def test_ordinary_variants_read_the_same(variant):
    assert read(variant).identity() == read(CLEAN).identity()
    assert read(variant).rounds == read(CLEAN).rounds


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("rounds", "round"), "round: unknown key 'round'; did you mean 'rounds'"),
        (CLEAN.replace("lr:", "batch-size:"), "training.batch-size: .*did you mean 'batch_size'"),
        (CLEAN + "rounds: 5\n", "rounds: is repeated, on lines 1 and 14"),
        (CLEAN.replace("lr: 0.01", "lr: 1, lr: 2"), "clients.training.lr: is repeated"),
        (CLEAN.replace("trimmed-mean", "trimed-mean"), "aggregator: .*did you mean 'trimmed-mean'"),
        (CLEAN.replace("0.01}", "-1}"), "clients.training.lr: should be greater than 0"),
        (CLEAN.replace("0.01}", "nan}"), "clients.training.lr: should be"),
        (CLEAN.replace("0.01}", "'0,01'}"), "clients.training.lr: expected a number"),
        (CLEAN.replace("2000", "2,000"), "rounds: expected a number"),
        (CLEAN.replace("2000", "2.5"), "rounds: should be a valid integer"),
        (CLEAN.replace("2000", ""), "rounds: has no value"),
        (CLEAN.replace("count: 1}", "count: 5}"), "strategy.aggregator: .*needs 11 or more"),
        (CLEAN.replace("count: 1}", "count: 11}"), "attack.count: is 11, of only 10"),
        (CLEAN.replace("count: 1}", "clients: [10]}"), "attack.clients: ids run from 0 to 9"),
        (CLEAN.replace("count: 1}", "clients: [1, 1]}"), "attack.clients: lists a client twice"),
        (CLEAN.replace("count: 1}", "count: 0}"), "aggregator.f: .*there is no attack"),
        (CLEAN.replace("count: 10", "per_round: 5"), "aggregator.f: .*clients are sampled"),
        (CLEAN.replace("count: 10", "per_round: 11"), "clients.per_round: is 11"),
        (CLEAN.replace("  count", "\tcount"), r"line 6\); use spaces"),
        ("data: digits\nstrategy: {shared_examples: clean}", "data.public_size: is required"),
        ("data: {name: digits, path: a.npz}", "data: give either"),
        ("data: {name: digits, label: y}", "data.label: applies only"),
        ("data: digits\nmodel: {hidden: 3}", "model: expected a name"),
        (CLEAN.replace("rounds: ", "rounds:\xa0"), "line 1 has a non-breaking space"),
        ("rounds: 3", "data: is required"),
        ("- data", "expected a mapping"),
        ("# nothing", "is empty"),
        (f"{CLEAN}---\n{CLEAN}", "2 YAML documents"),
        ("data: digits # é".encode("cp1252") + b"\n", "save it as UTF-8"),
        ("data: !!python/object/apply:os.getcwd []", "data: expected a mapping"),
    ],
)
def test_a_fault_names_the_file_the_key_and_the_cause(content, message):
    with pytest.raises(InputError, match=f"^m.yaml: .*{message}"):
        read(content)


@pytest.mark.parametrize(
    "content",
    [
        "#" * 200_000,
        "a: " + "[" * 5000,
        "a: &a [*a]",
        "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(15)),
    ],
    ids=["size", "depth", "cycle", "aliases"],
)
def test_input_past_a_limit_is_refused(content):
    with pytest.raises(InputError, match="limit"):
        read(content)


def test_set_replaces_values_and_gives_a_bare_name_options():
    manifest = read(CLEAN, "strategy.aggregator.f=2", "attack=none", "model={name: mlp, hidden: 7}")
    assert manifest.rule.resolved() == {"name": "trimmed-mean", "f": 2}
    assert (manifest.attackers, manifest.model.hidden) == ([], (7,))


def test_the_last_clients_attack_unless_others_are_listed():
    assert read(CLEAN, "attack.count=2").attackers == [8, 9]
    listed = read(CLEAN, "attack={name: static-flip, clients: [4, 0]}")
    assert (listed.attackers, listed.rule.f) == ([0, 4], 2)


def test_paths_are_relative_to_the_manifest(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/m.yaml").write_text("data: {path: ../my data.npz}")
    assert load_manifest("sub/m.yaml").data.path == tmp_path / "my data.npz"


def test_the_resolved_manifest_reads_back_as_itself():
    text = read(CLEAN).text()
    assert read(text).text() == text
