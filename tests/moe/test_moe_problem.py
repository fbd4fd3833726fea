import pytest
import torch

from tests.problem_files import ProblemFiles, case_id

PROBLEM = ProblemFiles("moe_align")
reference = PROBLEM.reference
# Expert 0 has indices 1 and 5, expert 1 has none, expert 2 has 0, 3 and 4, and index 2 is dropped.
SMALL = (torch.tensor([[2, 0], [-1, 2], [2, 0]], dtype=torch.int32), 3, 2)
ANSWER = ([1, 5, 0, 3, 4, 6, 6, 6, 6], [0, 2, 2, -1, -1], [6])


def tensors(lists):
    return tuple(torch.tensor(values, dtype=torch.int32) for values in lists)


def test_the_reference_gives_the_worked_example():
    assert tuple(x.tolist() for x in reference.ref_kernel(SMALL)) == ANSWER


def test_the_order_inside_a_group_is_free():
    PROBLEM.assert_right(SMALL, tensors(([5, 1, 4, 0, 3, 6, 6, 6, 6], *ANSWER[1:])))


@pytest.mark.parametrize(
    ("which", "values", "message"),
    [
        (0, [1, 5, 0, 3, 6, 6, 6, 6, 6], "[4] is 6, expected an index routed to 2"),  # one lost
        (0, [1, 5, 0, 3, 3, 6, 6, 6, 6], "index 3 is listed 2 times"),
        (0, [1, 0, 5, 3, 4, 6, 6, 6, 6], "[1] is 0, expected an index routed to 0"),
        (0, [1, 5, 0, 3, 6, 4, 6, 6, 6], "[5] is 4, expected the padding value 6"),
        (0, [1, 5, 0, 3, 4, 2, 6, 6, 6], "[5] is 2, expected the padding value 6"),  # not dropped
        (0, [1, 5, 0, 3, 4, 6, 6, 6, 0], "[8] is 0, expected the padding value 6"),
        (0, [1, -1, 0, 3, 4, 6, 6, 6, 6], "[1] is -1"),
        (0, [1, 6, 0, 3, 4, 6, 6, 6, 6], "[1] is 6"),
        (0, [1, 5, 0, 3, 4, 6], "expected torch.int32 [9]"),
        (1, [0, 2, 2, 0, 0], "expert_ids[3] is 0, expected -1"),
        (1, [0, 1, 2, -1, -1], "expert_ids[1] is 1, expected 2"),
        (2, [5], "num_tokens_post_padded[0] is 5, expected 6"),
    ],
)
def test_the_checker_names_each_fault(which, values, message):
    output = tensors((*ANSWER[:which], values, *ANSWER[which + 1 :]))
    passed, found, _ = reference.check_implementation(SMALL, output)
    assert not passed
    assert message in found


@pytest.mark.parametrize(
    "output", [None, ANSWER, tensors(ANSWER)[:2], tuple(x.long() for x in tensors(ANSWER))]
)
def test_the_checker_refuses_other_types(output):
    passed, message, _ = reference.check_implementation(SMALL, output)
    assert not passed
    assert "expected" in message


@pytest.mark.parametrize("case", PROBLEM.task["cpu"]["tests"], ids=case_id)
@pytest.mark.parametrize("path", PROBLEM.submissions, ids=lambda path: path.stem)
def test_the_starter_and_the_entries_pass(path, case):
    data = reference.generate_input(**case)
    PROBLEM.assert_right(data, PROBLEM.custom_kernel(path)(data))


def test_each_family_is_what_its_name_says():
    def ids(case, seed=1):
        return reference.generate_input(512, 32, 4, 16, seed, case)[0]

    assert torch.equal(ids("uniform"), ids("uniform"))
    assert not torch.equal(ids("uniform"), ids("uniform", seed=2))
    assert (ids("uniform").sort().values.diff() > 0).all()
    assert ids("zipf").flatten().bincount().max() > 4 * 64
    assert len(ids("one_expert").unique()) == 1
    assert ids("balanced").flatten().bincount().tolist() == [64] * 32
    assert {-1, 0, 32} <= set(ids("invalid").flatten().tolist())
    assert ids("all_invalid").unique().tolist() == [-(2**31), -1, 32, 2**31 - 1]
