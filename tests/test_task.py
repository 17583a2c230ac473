import pytest
from hypothesis import given
from hypothesis import strategies as st

from dcmm_monai.errors import UserError
from dcmm_monai.runs.shipped import SHIPPED, shipped_names
from dcmm_monai.task import Classes, Scale, Task

SCALE = Scale("margin", scale=(1, 3), words=("blurred", "in between", "sharp"))
NUMBERED = Classes("calcium", classes=("3", "5", "6"))


@pytest.mark.parametrize(
    ("label", "text", "vote"),
    [(SCALE, " 2 ", 2), (SCALE, "2,5", 2.5), (SCALE, "In  Between", 2), (NUMBERED, "5", 1), (NUMBERED, "6.0", 2)],
)
def test_votes_as_tables_spell_them(label, text, vote):
    assert label.parse(text) == vote


@pytest.mark.parametrize("text", ["0", "4", "nan", "inf", "round"])
@pytest.mark.parametrize("label", [SCALE, NUMBERED])
def test_other_answers_are_refused(label, text):
    with pytest.raises(UserError, match=f"{label.name} is '{text}'"):
        label.parse(text)


def test_halves_round_to_even_and_ties_go_to_the_last_class():
    assert [SCALE.index(rating) for rating in (-4, 1.5, 2.5, 2.51, 9)] == [0, 1, 1, 2, 2]
    assert (SCALE.consensus((1, 2)), NUMBERED.consensus((0, 2)), NUMBERED.consensus((0, 0, 2))) == (1.5, 2, 0)


@given(st.lists(st.integers(0, 2), min_size=1, max_size=6), st.randoms())
def test_the_order_of_readers_does_not_matter(votes, random):
    assert NUMBERED.consensus(votes) == NUMBERED.consensus(random.sample(votes, len(votes)))


@pytest.mark.parametrize("name", shipped_names())
def test_a_saved_task_is_the_same_task(tmp_path, name):
    task = Task.load(SHIPPED / name / "configs" / "task.json")
    task.save(tmp_path / "task.json")
    assert Task.load(tmp_path / "task.json") == task


@pytest.mark.parametrize(
    "content",
    [
        "{",
        "[]",
        '{"target": {"name": "a", "scale": [3, 1]}}',
        '{"target": {"name": "a", "classes": ["x", "X"]}}',
        '{"target": {"name": "a", "classes": ["x", "y"], "finding": "z"}}',
        '{"target": {"name": "a", "scale": [1, 3], "words": ["low"]}}',
        '{"target": {"name": "a", "scale": [1, 3], "finding": "high"}}',
        '{"target": {"name": "a"}, "attributes": [{"name": "a"}]}',
        '{"target": {"name": "a"}, "atributes": []}',
    ],
)
def test_a_faulty_task_names_its_file(tmp_path, content):
    (tmp_path / "task.json").write_text(content, encoding="utf-8")
    with pytest.raises(UserError, match=r"task\.json"):
        Task.load(tmp_path / "task.json")
