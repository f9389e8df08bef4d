"""What the runs show, in plain words."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from fedrobust.reporting.contest import CONFIDENCE, Contest, Gap, Standings
from fedrobust.reporting.grid import Grid
from fedrobust.reporting.label_errors import audits, label_errors
from fedrobust.reporting.published import Comparison
from fedrobust.reporting.run import FINISHED, Run
from fedrobust.reporting.scores import ACCURACY, Score, values
from fedrobust.reporting.words import (
    clients_named,
    counted,
    hundredths,
    listed,
    one_line,
    percent,
)

MOST_CLIENTS_DESCRIBED = 5


def finding(
    grid: Grid, results: Mapping[Score, Standings], published: Sequence[Comparison]
) -> list[str]:
    if len(grid.runs) == 1:
        paragraphs = [_one_run(grid, list(results)), _distrust(grid.runs[0])]
    else:
        lead, *others = results.values()
        paragraphs = [
            _headline(grid, lead),
            _where(grid, lead),
            _baseline(grid, results[ACCURACY].overall),
            (_in_brief(grid, other.overall, lead.overall) for other in others if other.overall),
            _caveats(grid, lead.overall),
        ]
    paragraphs += [_mislabelling(grid), _against_published(published)]
    return [text for sentences in paragraphs if (text := one_line(" ".join(sentences)))]


def _one_run(grid: Grid, scores: list[Score]) -> Iterator[str]:
    run, defence = grid.runs[0], grid.defence_name(grid.defences[0])
    rounds, why = counted(run.rounds_completed, "round"), f" ({run.error})" if run.error else ""
    if run.status != "completed":
        yield f"There is no result: after {rounds}, the run's status is {run.status}{why}."
        if not run.finished and (accuracy := ACCURACY.recorded(run)) is not None:
            yield f"At its last checkpoint it had {percent(accuracy)} accuracy."
        return
    attack = f"{run.setting('attack.name')} by {clients_named(run.attackers)}"
    reached = [
        f"{percent(value)} {score.title}"
        for score in dict.fromkeys([ACCURACY, *scores])
        if (value := score.of(run)) is not None
    ]
    setting = f"After {rounds} with {attack if run.attackers else 'no simulated attack'}"
    yield f"{setting}, {defence} has {listed(reached) or 'no test score'}."
    yield "This is one run with one seed, so it compares nothing."


def _distrust(run: Run) -> Iterator[str]:
    precision, recall = run.summary.get("precision"), run.summary.get("recall")
    if recall is not None:
        yield f"The rule distrusted {percent(recall)} of the attackers' updates."
    if precision is not None:
        yield f"Of the updates that it distrusted, {percent(precision)} were an attacker's."


def _headline(grid: Grid, standings: Standings) -> Iterator[str]:
    overall = standings.overall
    if overall is None:
        yield "There is no finding yet: no run that could be ranked has finished with a test score."
        return
    title, means = overall.score.title, overall.test.mean((1, 2))
    winner, scope = grid.defence_name(overall.winner), _scope(grid, overall)
    if overall.diverged.all():
        yield f"No defence did best: every run diverged {scope}."
    elif len(overall.defences) == 1:
        yield f"The result for {winner} is {percent(means[0])} {title} {scope}."
        if len(grid.contestants) > 1:
            yield "No other defence finished the same runs, so there is no overall winner."
    elif not overall.decided:
        yield f"The best {title} {scope} is a tie between {grid.names(overall.leaders)}."
        yield f"On test data, {winner} has {percent(means[0])}."
    else:
        gap = overall.gaps[0]
        theirs = percent(means[overall.defences.index(gap.rival)])
        yield f"The best defence was {winner}, with {percent(means[0])} {title} {scope}."
        yield f"That is {_lead(grid, gap)}, which has {theirs}."
        yield from _seeds(grid, overall)
    if len(overall.defences) > max(2, len(overall.leaders)):
        yield f"Last came {grid.defence_name(overall.defences[-1])}, with {percent(means[-1])}."


def _scope(grid: Grid, contest: Contest) -> str:
    seeds, conditions = counted(len(contest.seeds), "seed"), contest.conditions
    if len(conditions) > 1:
        return f"averaged over {counted(len(conditions), 'condition')} and {seeds}"
    return f"at {grid.condition_name(conditions[0])}, over {seeds}".removeprefix("at , ")


def _lead(grid: Grid, gap: Gap) -> str:
    direction = "better" if gap.size >= 0 else "worse"
    return f"{hundredths(abs(gap.size))} points {direction} than {grid.defence_name(gap.rival)}"


def _seeds(grid: Grid, contest: Contest) -> Iterator[str]:
    gap = contest.gaps[0]
    if gap.size <= 0:
        yield "So the test data do not confirm the choice made on validation data."
        return
    if gap.margin is None:
        yield "With one seed there is no telling whether the lead is chance: run more seeds."
        return
    bounds = f"{hundredths(gap.size - gap.margin)} to {hundredths(gap.size + gap.margin)}"
    interval = f"its {CONFIDENCE:.0%} interval is {bounds} points"
    close = [other.rival for other in contest.gaps[1:] if not other.beyond_seeds]
    verdict = "are unlikely to" if gap.beyond_seeds else "could"
    yield f"Seeds {verdict} explain the lead: {interval}."
    if close:
        opening = "But they could" if gap.beyond_seeds else "They could also"
        yield f"{opening} explain its place above {grid.names(close)}."
    if len(contest.seeds) == 2 and not contest.beyond_seeds:
        yield "Two seeds give a wide interval: run more."


def _where(grid: Grid, standings: Standings) -> Iterator[str]:
    contests = standings.by_condition
    contested = {place: each for place, each in contests.items() if len(each.defences) > 1}
    if len(contests) > 1 and len(grid.contestants) == 1:
        means = {grid.condition_name(place): each.test.mean() for place, each in contests.items()}
        low, *_, high = sorted(means, key=means.__getitem__)
        yield f"It ranges from {percent(means[low])} at {low} to {percent(means[high])} at {high}."
    if len(contests) < 2 or not contested:
        return
    wins = standings.wins()
    for rank, (defence, places) in enumerate(list(wins.items())[:3]):
        widest = max(places, key=lambda place: contests[place].gaps[0].size)
        name, count = grid.defence_name(defence), len(places)
        tally = f"Of {counted(len(contested), 'condition')}, {name} won {count}"
        yield f"Another {count} went to {name}:" if rank else f"{tally}:"
        where = f"{'most clearly ' * (count > 1)}at {grid.condition_name(widest)}"
        yield f"{where}, where it is {_lead(grid, contests[widest].gaps[0])}."
    if rest := list(wins)[3:]:
        yield f"The other wins went to {grid.names(rest)}."
    if ties := sum(not each.decided for each in contested.values()):
        yield f"There was a tie in {counted(ties, 'condition')}."
    if short := sum(len(each.defences) < len(grid.contestants) for each in contested.values()):
        yield f"In {counted(short, 'condition')}, some defence has no result to compare."
    decided = [each for each in contested.values() if each.decided]
    if tested := [each for each in decided if len(each.seeds) > 1]:
        unsure = sum(not each.beyond_seeds for each in tested)
        share = {0: "none", len(tested): "each"}.get(unsure, unsure)
        which = "the wins" if len(tested) == len(decided) else "the wins that had several seeds"
        yield f"Seeds could explain {share} of {which}."


def _baseline(grid: Grid, overall: Contest | None) -> Iterator[str]:
    cells = (
        [values(ACCURACY, grid.baseline(place)) for place in overall.conditions] if overall else []
    )
    if cells and all(cells):
        accuracy = percent(fmean(map(fmean, cells)))
        yield f"With no attack, the baseline has {accuracy} accuracy in the same settings."


def _in_brief(grid: Grid, contest: Contest, lead: Contest | None) -> str:
    score, mean = contest.score, percent(contest.test[0].mean())
    opening = f"On {'clean accuracy' if score == ACCURACY else score.title}"
    if lead is None or contest.test.shape != lead.test.shape:
        opening += f" ({counted(len(contest.defences), 'defence')}, {_scope(grid, contest)})"
    if not contest.decided:
        verb = "tie, at" if len(contest.leaders) > 1 else "has"
        return f"{opening}, {grid.names(contest.leaders)} {verb} {mean}."
    gap = contest.gaps[0]
    doubt = "" if gap.margin is None or contest.beyond_seeds else " (seeds could explain the win)"
    return (
        f"{opening}, {grid.defence_name(contest.winner)} did best, with {mean}: "
        f"{_lead(grid, gap)}{doubt}."
    )


def _caveats(grid: Grid, overall: Contest | None) -> Iterator[str]:
    statuses = Counter(run.status for run in grid.runs)
    if unfinished := {status: n for status, n in statuses.items() if status not in FINISHED}:
        states = listed(f"{count:,} {status}" for status, count in unfinished.items())
        yield f"Not counted, of {counted(len(grid.runs), 'run')}: {states}."
    if diverged := statuses["diverged"]:
        yield f"{counted(diverged, 'run')} diverged; a diverged run gets the worst possible score."
    if overall is None or len(grid.contestants) == 1:
        return
    compared = set(overall.conditions)
    seeds = len(grid.seeds) - len(overall.seeds)
    omitted = [grid.defence_name(each) for each in grid.contestants if each not in overall.defences]
    omitted += [grid.condition_name(each) for each in grid.trials if each not in compared]
    if omitted := [*([counted(seeds, "seed")] if seeds else []), *omitted]:
        yield f"To compare like with like, the overall ranking leaves out {listed(omitted)}."
    if any(grid.runs_of(grid.contestants, [c]) for c in set(grid.conditions) - set(grid.trials)):
        yield "Conditions with no attack are in the tables, but are not ranked."
    if keys := grid.confounders(overall.defences, overall.conditions[0], overall.seeds[0]):
        yield f"The defences' runs also differ in {listed(keys)}, which may be part of the cause."
    if overall.validation is not None:
        yield (
            f"Winners were chosen on validation data, where {grid.defence_name(overall.winner)} "
            f"has {percent(overall.validation[0].mean())}; all other figures are on test data."
        )
    elif len(overall.defences) > 1:
        yield "Winners were picked on test data, which flatters them: set data.validation."


def _mislabelling(grid: Grid) -> Iterator[str]:
    if not (audited := audits(grid)):
        return
    setting, run = audited[0]
    if not (suspects := label_errors(run)):
        yield "The label audit found no client that clearly mislabels most of a class."
        return
    if len(audited) > 1:
        flagged = sum(bool(label_errors(each)) for _, each in audited)
        yield f"The label audit has suspects in {flagged} of the {len(audited)} audited runs."
    where = f"At {setting}, the" if setting else "The"
    yield f"{where} label audit suspects {clients_named(sorted(suspects))}."
    for client, errors in list(suspects.items())[:MOST_CLIENTS_DESCRIBED]:
        yield f"Client {client} seems to label {listed(errors, most=2)}."
    yield "These are estimates, and a small share may be noise."


def _against_published(published: Sequence[Comparison]) -> Iterator[str]:
    gaps = [(gap, each) for each in published if (gap := each.difference) is not None]
    if gaps:
        widest, each = max(gaps, key=lambda pair: abs(pair[0]))
        average = hundredths(fmean(abs(gap) for gap, _ in gaps))
        yield f"Ours differ from {counted(len(gaps), 'published figure')} by {average} points on"
        yield f"average, and most in {each.score.title} for {each.cell}:"
        yield f"{percent(each.published + widest)} against {percent(each.published)}."
