import dataclasses
import random

import pytest

from kernelcup.board import ranking
from kernelcup.board.store import new_run
from kernelcup.errors import RecordError
from kernelcup.result import Mode, Timer
from tests.board.support import H100, add, failure, made_up


def rows(store, **options):
    (board,) = ranking.boards(store)
    return ranking.standings(store, board, **options).rows


def test_each_users_best_is_ranked_with_its_speedup_over_the_baseline(store, problem):
    add(store, problem, "kernelcup:slow", 8e-3)
    add(store, problem, "ann", 4e-3)
    best = add(store, problem, "ann", 1e-3)
    add(store, problem, "ann", 3e-3)
    add(store, problem, "bob", 2e-3)
    add(store, problem, "eve", failure(problem))
    found = rows(store)
    assert [(row.rank, row.user) for row in found] == [
        (1, "ann"),
        (2, "bob"),
        (3, "kernelcup:slow"),
    ]
    assert found[0].id == best
    assert [row.speedup for row in found] == pytest.approx([8, 4, 1])
    assert all(row.score_low_s < row.score_s < row.score_high_s for row in found)
    assert [row.rank for row in rows(store, every=True)] == [1, 2, 3, 4, 5, None]


def test_neighbours_that_cannot_be_told_apart_are_marked(store, problem):
    for user, seconds in [("a", 1.0), ("b", 1.02), ("c", 1.5)]:
        add(store, problem, user, made_up(problem, seconds, noise=0.1))
    assert [row.tied for row in rows(store)] == [False, True, False]


@pytest.mark.parametrize(
    "change", [{"name": "H200"}, {"arch": "sm_100"}, {"num_cu": 114}, {"num_chiplets": 2}]
)
def test_each_kind_of_device_has_its_own_board(store, problem, change):
    add(store, problem, "ann", 2e-3)
    add(store, problem, "bob", made_up(problem, 1e-3, device=dataclasses.replace(H100, **change)))
    found = [ranking.standings(store, board).rows for board in ranking.boards(store)]
    assert [[(row.rank, row.user) for row in each] for each in found] == [
        [(1, "ann")],
        [(1, "bob")],
    ]


def test_each_timer_has_its_own_board_and_the_old_one_gives_way(store, problem):
    add(store, problem, "eve", made_up(problem, 1e-6, timer=Timer.RUNNER))
    assert [row.user for row in rows(store)] == ["eve"]
    placing = ranking.placing(store, add(store, problem, "ann", 2e-3))
    assert (placing.rank, placing.users) == (1, 1)
    assert [row.user for row in rows(store, every=True)] == ["ann"]
    assert [board.timer for board in ranking.boards(store, replaced=True)] == ["runner", "judge"]


def test_entries_closer_than_the_portable_timers_slack_are_tied(store, problem):
    for timer in (Timer.JUDGE, Timer.PORTABLE):
        for user, seconds in {"ann": 2e-3, "bob": 2.9e-3, "cy": 4e-3}.items():
            result = made_up(problem, seconds, timer=timer)
            cases = tuple(dataclasses.replace(case, slack_s=1e-3) for case in result.cases)
            add(store, problem, user, dataclasses.replace(result, cases=cases))
    ties = {
        board.timer: [row.tied for row in ranking.standings(store, board).rows]
        for board in ranking.boards(store)
    }
    assert ties == {"judge": [False, False, False], "portable": [False, True, False]}


def test_another_driver_shares_the_board(store, problem):
    add(store, problem, "ann", 2e-3)
    newer = dataclasses.replace(H100, versions={"driver": "600"})
    add(store, problem, "bob", made_up(problem, 1e-3, device=newer))
    assert [row.user for row in rows(store)] == ["bob", "ann"]


def test_only_leaderboard_runs_are_ranked(store, problem):
    add(store, problem, "ann", 2e-3)
    add(store, problem, "bob", made_up(problem, 1e-3, mode=Mode.BENCHMARK))
    assert [row.user for row in rows(store, every=True)] == ["ann"]


def test_a_newer_run_replaces_the_older_even_if_it_fails(store, problem):
    second_best = add(store, problem, "ann", 2e-3)
    best = add(store, problem, "ann", 1e-3)
    store.add_run(best, new_run(problem, failure(problem)))
    assert [row.id for row in rows(store)] == [second_best]
    assert len(store.entry(best).runs) == 2


def test_a_score_that_its_samples_do_not_give_is_refused_whole(store, problem):
    with pytest.raises(RecordError, match="does not follow"):
        add(store, problem, "eve", made_up(problem, 1e-3, score_s=1e-6))
    assert store.entry_ids() == []


def test_a_result_that_leaves_out_a_case_is_refused(store, problem):
    add(store, problem, "ann", 1e-3)
    whole = made_up(problem, [1e-3, 1.0])
    partial = dataclasses.replace(whole, cases=whole.cases[:-1], score_s=whole.cases[1].time_s)
    with pytest.raises(RecordError, match="other cases"):
        add(store, problem, "eve", partial)


def test_placing_counts_other_users_only(store, problem):
    first = add(store, problem, "ann", 2e-3)
    add(store, problem, "bob", 1e-3)
    add(store, problem, "cy", 9e-3)
    placing = ranking.placing(store, add(store, problem, "ann", 3e-3))
    assert (placing.rank, placing.users, placing.is_best) == (2, 3, False)
    assert placing.previous_id == first


@pytest.mark.parametrize("seed", range(5))
def test_any_series_of_changes_leaves_the_board_that_sorting_gives(problem, store, seed):
    rng = random.Random(seed)
    times, users, banned = {}, {}, set()
    with store.database.write():
        for _ in range(120):
            seconds = rng.choice([None, *(rng.uniform(1, 9) for _ in range(4))])
            result = made_up(problem, seconds) if seconds else failure(problem)
            chosen, action = rng.choice([*times, None]), rng.random()
            if chosen is None or action < 0.5:
                user = rng.choice("abcdef")
                chosen = add(store, problem, user, result)
                times[chosen], users[chosen] = seconds, user
            elif action < 0.7:
                store.add_run(chosen, new_run(problem, result))
                times[chosen] = seconds
            elif action < 0.75:
                old, new = users[chosen], rng.choice("abcdef")
                store.rename_user(old, new)
                users = {each: new if user == old else user for each, user in users.items()}
            elif action < 0.9:
                banned ^= {chosen}
                store.disqualify(chosen, "why" if chosen in banned else "")
            else:
                store.delete(chosen)
                del times[chosen]
    valid = [each for each in times if times[each] and each not in banned]
    in_order = sorted(valid, key=times.get)
    bests = sorted({users[each]: each for each in reversed(in_order)}.values(), key=times.get)
    assert [row.id for row in rows(store)] == bests
    whole = rows(store, every=True)
    assert [row.id for row in whole] == in_order + sorted(set(times) - set(valid))
    pages = [rows(store, every=True, limit=7, offset=start) for start in range(0, 140, 7)]
    assert sum(pages, ()) == whole
    leaders = [a for a in valid if all(times[a] < times[b] for b in valid if b < a)]
    assert [row.id for row in ranking.record_holders(store, ranking.boards(store)[0])] == leaders
