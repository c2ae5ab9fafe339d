import numpy as np
import pytest
import soundfile

from tests.data.fed import fed, taking

WORDS = "[PAD]", "[UNK]", "[CLS]", "[SEP]", "the", "cat", "sat", "dog", ","
BERT = "int64[N, L] input_ids, int64[N, L] attention_mask, int64[N, L] token_type_ids"


def tone(rate, seconds):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


@pytest.mark.parametrize("suffix", ["wav", "flac"])
def test_a_stereo_recording_becomes_mono_at_the_models_rate(project, suffix):
    soundfile.write(project.folder / f"a.{suffix}", np.stack([tone(44100, 1), np.zeros(44100)], axis=1), 44100)
    taking(project, "float[N, T] x")
    (wave,) = fed(project, {"x": {"audio": f"a.{suffix}", "rate": 16000}})["a"]["x"]
    assert wave[100:-100] == pytest.approx(tone(16000, 1)[100:-100] / 2, abs=1e-3)


@pytest.mark.parametrize("shape", ["N, 800, 1", "N, 1, 800"])
def test_the_channel_may_come_before_or_after_the_wave(project, shape):
    soundfile.write(project.folder / "a.wav", tone(8000, 0.1), 8000)
    taking(project, f"float[{shape}] x")
    assert fed(project, {"x": {"audio": "a.wav", "rate": 8000}})["a"]["x"].ravel() == pytest.approx(
        tone(8000, 0.1), abs=1e-4
    )


def test_chunks_join_without_a_seam_and_the_last_is_padded_under_its_mask(project):
    soundfile.write(project.folder / "a.wav", tone(22050, 3.5), 22050)
    taking(project, "float[1, 24000] x, int64[1, 24000] attention_mask")
    chunks = fed(project, {"x": {"audio": "a.wav", "rate": 16000}})
    assert list(chunks) == ["a@0s", "a@1.5s", "a@3s"]
    wave, mask = (np.concatenate([each[name][0] for each in chunks.values()]) for name in ("x", "attention_mask"))
    assert wave[100:55900] == pytest.approx(tone(16000, 3.5)[100:-100], abs=1e-3)
    assert (mask.sum(), wave[56000:].any()) == (56000, False)


def test_a_recording_needs_a_rate_and_a_damaged_one_is_named(project):
    project.write("clips/bad.wav", "RIFF")
    taking(project, "float[N, T] x")
    assert "as in `rate: 16000`" in project.mistake(inputs={"x": {"audio": "clips"}})
    assert "bad.wav cannot be read" in project.mistake(inputs={"x": {"audio": "clips", "rate": 16000}})


def tokens(project, file, content, model=BERT, **keys):
    project.write("vocab.txt", "\n".join(WORDS))
    project.write(file, content)
    taking(project, model)
    samples = fed(project, {"input_ids": {"text": file, **keys}})
    return {name: [rows[0].tolist() for _, rows in sorted(each.items())] for name, each in samples.items()}


def test_each_line_fills_the_mask_the_ids_and_the_type_ids(project):
    assert tokens(project, "a.txt", "\ufeffThe cat\r\n\r\ndog\r\n") == {
        "line 1": [[1, 1, 1, 1], [2, 4, 5, 3], [0, 0, 0, 0]],
        "line 3": [[1, 1, 1], [2, 7, 3], [0, 0, 0]],
    }


def test_a_fixed_length_pads_and_cuts_and_a_pair_has_two_types(project):
    model = BERT.replace("L", "6")
    found = tokens(project, "a.csv", "q,a\ncat,dog\nthe cat sat,dog\n", model, column=["q", "a"])
    assert found == {
        "line 2": [[1, 1, 1, 1, 1, 0], [2, 5, 3, 7, 3, 0], [0, 0, 0, 1, 1, 0]],
        "line 3": [[1, 1, 1, 1, 1, 1], [2, 4, 5, 3, 7, 3], [0, 0, 0, 0, 1, 1]],
    }


@pytest.mark.parametrize(
    "content",
    [
        'id,text\n1,"cat, dog"\n',
        "ID; Text \n\n1;cat, dog\n;\n",
        "Reviews of May\n\ntext\tid\ncat, dog\t1\n",
    ],
)
def test_a_table_gives_the_same_however_it_was_saved(project, content):
    assert [ids for _, ids, _ in tokens(project, "a.csv", content).values()] == [[2, 5, 8, 7, 3]]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("id,text\n1,cat, dog\n", "a.csv:2: has more cells than the header's 2"),
        ("id,body\n1,cat\n", "Set `column` to a heading. Its first row is: id,body"),
        ("text,question\ncat,dog\n", "Set `column` to text or question"),
        ("text\ncat\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_table_that_is_ambiguous_names_the_cause(project, content, words):
    project.write("vocab.txt", "\n".join(WORDS))
    project.write("a.csv", content)
    taking(project, BERT)
    assert words in project.mistake(inputs={"input_ids": {"text": "a.csv"}})
