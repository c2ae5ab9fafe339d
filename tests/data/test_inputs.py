import numpy as np
import pytest

from goldrun import InputError
from goldrun.data.labels.numbers import read_labels
from goldrun.data.prepare import prepare_inputs
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.npy import load

TEXT_MODEL = """g (int64[N, L] ids, int64[N, L] kinds, int64[N, L] positions, int64[N, L] attention_mask)
=> (float[N, L, 4] y) {
    flat = Reshape(ids, any)
    narrow = Cast<to = 6>(flat)
    words = Gather(vocabulary, narrow)
    segments = Gather(kind_table, kinds)
    shifted = Add(positions, two)
    y = Gather(position_table, shifted)
}"""
TABLES = {
    "any": np.array([-1]),
    "two": np.array(2),
    **{
        name: np.zeros((n, 4), np.float32)
        for name, n in {"vocabulary": 50, "kind_table": 2, "position_table": 10}.items()
    },
}


def prepared(project, **keys):
    context = project.context(**keys)
    inputs = prepare_inputs(context.input_plan, context.config.seed, project.store.cache)
    folder = TensorFolder.read(inputs.folder)
    return inputs, {key[:2]: load(folder.open(*key)) for key in folder.tensors}


def test_seeded_ids_fill_their_tables_and_stay_inside(project):
    project.model(TEXT_MODEL, TABLES)
    inputs, arrays = prepared(project, dims={"N": 40, "L": 30})
    for name, count in {"ids": 50, "kinds": 2, "positions": 8}.items():
        assert set(arrays[name, 0].flat) == set(range(count))
    assert inputs.synthetic == ("ids", "kinds", "positions", "attention_mask")


@pytest.mark.parametrize("length", [1, 2, 9])
def test_no_row_of_a_seeded_mask_is_all_zero(project, length):
    project.model(TEXT_MODEL, TABLES)
    mask = prepared(project, dims={"N": 200, "L": length})[1]["attention_mask", 0]
    assert mask[:, 0].all()
    assert set(mask.flat) <= {0, 1}


def test_a_range_past_the_table_is_refused(project):
    project.model(TEXT_MODEL, TABLES)
    assert "from 0 to 49" in project.mistake(dims={"N": 1, "L": 3}, inputs={"ids": {"range": [0, 50]}})


def test_the_seed_alone_decides_the_values(project):
    first, arrays = prepared(project, samples=2)
    assert not np.array_equal(arrays["x", 0], arrays["x", 1])
    project.store = type(project.store)(project.folder / "elsewhere")
    assert prepared(project, samples=2)[0].digest == first.digest
    assert prepared(project, samples=2, seed=1)[0].digest != first.digest


def test_a_folder_of_samples_may_differ_in_shape_and_sizes_the_seeded_inputs(project):
    project.model(TEXT_MODEL, TABLES)
    for name, length in {"s10": 5, "s2": 3}.items():
        project.save(f"ids/{name}.npy", np.full((1, length), length))
    inputs, arrays = prepared(project, inputs={"ids": {"file": "ids"}, "kinds": {"value": 0}})
    assert inputs.sample_names == ("s2", "s10")
    assert inputs.synthetic == ("positions", "attention_mask")
    assert arrays["ids", 1].tolist() == [[5] * 5]
    assert arrays["kinds", 0].tolist() == [[0] * 3]


def test_a_big_endian_fortran_stack_is_split_by_value(project):
    stack = np.arange(24, dtype=">f4").reshape(3, 1, 8)
    _, arrays = prepared(project, inputs={"x": {"file": project.save("x.npy", np.asfortranarray(stack))}})
    assert arrays["x", 2].dtype == np.float32
    assert arrays["x", 2].tolist() == stack[2].tolist()


@pytest.mark.parametrize(
    "text",
    [
        "3\n0\n7\n",
        "\ufeff3\r\n\r\n0\r\n7",
        "Labels, set 2\nlabel\n3\n0\n7\n",
        "3.000000000000000000e+00\n0.0\n7\n",
        "file,label\ncat.jpg,3\nmy dog.jpg,0\nowl.jpg,7\n",
        'Export 2024;\n"file";"label"\n"owl";"7"\n;\n"cat";"3"\n"my dog";"0"\n',
        "val/owl.JPEG\t7\nval/cat.JPEG\t3\nval/my dog.JPEG\t0\nval/unused.JPEG\t1\n",
    ],
)
def test_labels_are_read_as_people_save_them(project, text):
    assert read_labels(project.write("labels.csv", text), ["cat", "my dog", "owl"]).tolist() == [[3], [0], [7]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3\nx\n7\n", ":2: 'x' is not a class"),
        ("cat,1\nowl,2\n", "no line for the sample 'dog'"),
        ("1\n-1\n2", "count from 0"),
    ],
)
def test_unclear_labels_are_refused(project, text, expected):
    with pytest.raises(InputError, match=expected):
        read_labels(project.write("labels.txt", text), ["cat", "dog", "owl"])


def test_a_heading_says_which_column_holds_the_class(project):
    path = project.write("labels.csv", "Label;file;score\n3;cat.png;1\n7;owl.png;0\n")
    assert read_labels(path, ["owl", "cat"]).tolist() == [[7], [3]]
