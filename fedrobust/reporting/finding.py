"""What the runs show, in plain words."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from fedrobust.reporting.contest import CONFIDENCE, Contest, Gap, Standings
from fedrobust.reporting.grid import Grid, Labels
from fedrobust.reporting.label_errors import confusions, label_errors
from fedrobust.reporting.published import Comparison
from fedrobust.reporting.run import FINISHED, Run
from fedrobust.reporting.scores import ACCURACY, Score, values
from fedrobust.reporting.words import (
    capitalised,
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
            (_in_brief(grid, other.overall) for other in others if other.overall),
            _caveats(grid, lead.overall),
        ]
    paragraphs += [_mislabelling(grid), _against_published(published)]
    return [text for sentences in paragraphs if (text := one_line(" ".join(sentences)))]


def _one_run(grid: Grid, scores: list[Score]) -> Iterator[str]:
    run, defence = grid.runs[0], grid.defence_name(grid.defences[0])
    rounds, why = counted(run.rounds_completed, "round"), f" ({run.error})" if run.error else ""
    if run.status != "completed":
        yield f"There is no result: after {rounds}, the run's status is {run.status}{why}."
        return
    attack = f"{run.setting('attack.name')} by {clients_named(run.attackers)}"
    reached = [
        f"{percent(value)} {score.title}"
        for score in dict.fromkeys([ACCURACY, *scores])
        if (value := score.of(run)) is not None
    ]
    setting = f"After {rounds} with {attack if run.attackers else 'no attack'}"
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
        yield "There is no finding yet: no defence has a finished run with a test score."
        return
    title, means = overall.score.title, overall.test.mean((1, 2))
    winner, scope = grid.defence_name(overall.winner), _scope(grid, overall)
    if overall.diverged.all():
        yield f"No defence did best: every run diverged {scope}."
    elif len(overall.defences) == 1:
        yield f"{winner} has {percent(means[0])} {title} {scope}."
        if len(grid.contestants) > 1:
            yield "No other defence finished the same runs, so there is no overall winner."
    elif not overall.decided:
        yield f"{_names(grid, overall.leaders)} tie for the best {title} {scope}."
        yield f"On test data, {winner} has {percent(means[0])}."
    else:
        rival = grid.defence_name(overall.defences[1])
        yield f"{winner} did best, with {percent(means[0])} {title} {scope}."
        yield f"That is {_lead(overall.gaps[0])} {rival}, which has {percent(means[1])}."
        yield from _seeds(grid, overall)


def _scope(grid: Grid, contest: Contest) -> str:
    seeds, conditions = counted(len(contest.seeds), "seed"), contest.conditions
    if len(conditions) > 1:
        return f"averaged over {counted(len(conditions), 'condition')} and {seeds}"
    return f"at {grid.condition_name(conditions[0])}, over {seeds}".removeprefix("at , ")


def _lead(gap: Gap) -> str:
    return f"{hundredths(abs(gap.size))} points {'better' if gap.size >= 0 else 'worse'} than"


def _seeds(grid: Grid, contest: Contest) -> Iterator[str]:
    gap = contest.gaps[0]
    if gap.margin is None:
        yield "With one seed there is no telling whether the lead is chance: run more seeds."
        return
    bounds = f"{hundredths(gap.size - gap.margin)} to {hundredths(gap.size + gap.margin)}"
    interval = f"the {CONFIDENCE:.0%} interval for that lead is {bounds} points"
    if contest.beyond_seeds:
        yield f"Seeds are unlikely to explain it: {interval}."
    else:
        close = [gap.rival for gap in contest.gaps if not gap.beyond_seeds]
        yield f"Seeds could explain its place above {_names(grid, close)}."
        yield f"Against {grid.defence_name(gap.rival)}, {interval}."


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
    for defence, places in list(wins.items())[:3]:
        widest = max(places, key=lambda place: contests[place].gaps[0].size)
        gap, name = contests[widest].gaps[0], grid.condition_name(widest)
        most = ", most clearly" if len(places) > 1 else ","
        yield (
            f"{grid.defence_name(defence)} won {len(places)} of the "
            f"{counted(len(contested), 'condition')}{most} at {name}, where it is "
            f"{_lead(gap)} {grid.defence_name(gap.rival)}."
        )
    if rest := list(wins)[3:]:
        yield f"The other wins went to {_names(grid, rest)}."
    if ties := sum(not each.decided for each in contested.values()):
        yield f"There was a tie in {counted(ties, 'condition')}."
    tested = [each for each in contested.values() if each.decided and len(each.seeds) > 1]
    if tested:
        unsure = sum(not each.beyond_seeds for each in tested)
        yield f"Seeds could explain {unsure} of the {counted(len(tested), 'win')} with several seeds."


def _baseline(grid: Grid, overall: Contest | None) -> Iterator[str]:
    cells = (
        [values(ACCURACY, grid.baseline(place)) for place in overall.conditions] if overall else []
    )
    if cells and all(cells):
        accuracy = percent(fmean(map(fmean, cells)))
        yield f"With no attack, the baseline has {accuracy} accuracy in the same settings."


def _in_brief(grid: Grid, contest: Contest) -> str:
    title, mean = contest.score.title, percent(contest.test[0].mean())
    if not contest.decided:
        verb = "tie, at" if len(contest.leaders) > 1 else "has"
        return f"On {title}, {_names(grid, contest.leaders)} {verb} {mean}."
    gap = contest.gaps[0]
    doubt = "" if gap.margin is None or contest.beyond_seeds else " (seeds could explain the win)"
    return (
        f"On {title}, {grid.defence_name(contest.winner)} did best, with {mean}: "
        f"{_lead(gap)} {grid.defence_name(gap.rival)}{doubt}."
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
    if overall.validation is not None:
        yield (
            f"Winners were chosen on validation data, where {grid.defence_name(overall.winner)} "
            f"has {percent(overall.validation[0].mean())}; all other figures are on test data."
        )
    elif len(overall.defences) > 1:
        yield "Winners were picked on test data, which flatters them: set data.validation."


def _mislabelling(grid: Grid) -> Iterator[str]:
    audited = [run for run in grid.runs if confusions(run)]
    if len(audited) > 1:
        flagged = sum(bool(label_errors(run)) for run in audited)
        yield f"The label audit found mislabelling in {flagged} of {len(audited)} audited runs."
    elif audited:
        errors = label_errors(audited[0])
        suspects = clients_named(list(errors)) if errors else "no client"
        yield f"By the label audit's estimate, there is mislabelling at {suspects}."
        for client, own in list(errors.items())[:MOST_CLIENTS_DESCRIBED]:
            swaps = (f"{true} as {given} ({share:.0%})" for true, given, share in own)
            yield f"{capitalised(clients_named([client]))} labels {listed(swaps, most=3)}."


def _against_published(published: Sequence[Comparison]) -> Iterator[str]:
    gaps = [(gap, each) for each in published if (gap := each.difference) is not None]
    if gaps:
        widest, each = max(gaps, key=lambda pair: abs(pair[0]))
        average = hundredths(fmean(abs(gap) for gap, _ in gaps))
        yield f"Ours differ from {counted(len(gaps), 'published figure')} by {average} points on"
        yield f"average, and most in {each.score.title} for {each.cell}:"
        yield f"{percent(each.published + widest)} against {percent(each.published)}."


def _names(grid: Grid, defences: Sequence[Labels]) -> str:
    return listed(map(grid.defence_name, defences))
