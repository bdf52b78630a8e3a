"""Text as input data, and its tasks."""

import json
from pathlib import Path

import numpy as np
import pytest
from texts import reader, sentiment, tokenizer
from tools import REGRESSIONS, compare, refusal, run, saved, task_scores

ROWS = [("A good film, good", 1), ('The "bad" café; bad', 0), ("good boats", 0), ("bad\nfilm", 0)]
CLEAN = 'text,label\n"A good film, good",1\n"The ""bad"" café; bad",0\ngood boats,0\n"bad\nfilm",0\n'
AS_SAVED = {
    "clean.csv": CLEAN.encode(),
    "excel.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "titled.csv": ("Reviews, May,\n,,\n" + CLEAN.replace("text,label", " Text ,LABEL,") + ",,\n\n").encode(),
    "semicolons.csv": 'sep=;\nid;text;label\n1;A good film, good;1,0\n2;"The ""bad"" café; bad";0,0\n'
    "3;good boats;0,0\n4;bad film;0,0".encode(),
    "glue.tsv": 'sentence\tlabel\nA good film, good\t1\nThe "bad" café; bad\t0\ngood boats\t0\nbad film\t0\n'.encode(),
    "rows.jsonl": "\n\n".join(json.dumps({"label": label, "text": text}) for text, label in ROWS).encode(),
    "rows.json": json.dumps([{"review": text, "label": ["neg", "pos"][label]} for text, label in ROWS]).encode(),
}
GIVEN = ["--tokenizer", "tokenizer.json"]


@pytest.fixture(autouse=True)
def reference():
    return tokenizer()


def fed(model, path, *options):
    return run(model, path, "--all-tensors", *GIVEN, *options)


@pytest.mark.parametrize("name", AS_SAVED)
def test_a_table_as_people_save_it(name, reference):
    Path(name).write_bytes(AS_SAVED[name])
    expected = [[reference.encode(text).ids] for text, _ in ROWS]
    assert [sample["input_ids"].tolist() for sample in fed(sentiment(), name)] == expected
    task = compare(sentiment(), sentiment(), name, *GIVEN)["task"]
    assert [task["scores"][0][key] for key in ("metric", "float", "quantized")] == ["top1", 0.75, 0.75]
    assert [(row["items"], row["float"]) for row in task["classes"]] == [(3, pytest.approx(2 / 3)), (1, 1)]


def test_quotes_in_a_tab_separated_file_may_be_plain_text(reference):
    Path("a.tsv").write_text('text\tlabel\n"good film\t1\n"bad" film\t0\n')
    expected = [[reference.encode(text).ids] for text in ('"good film', '"bad" film')]
    assert [sample["input_ids"].tolist() for sample in fed(sentiment(), "a.tsv")] == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"text,label\ngood, film,1\n", "line 2 has 3 cells"),
        (b'label,text\n1,"good\n0,bad\n', "line 2 has a quote that is not closed"),
        (b"text,label\ngood,1\n\nbad,\n", 'line 4 has nothing under "label"'),
        (b"good film,1\nbad film,0\n", "no header names a column of texts"),
        (b"text,text\ngood,bad\n", 'two columns are called "text"'),
        ("text\ncafé\n".encode("cp1252"), "not UTF-8"),
        (b"text\n", "no texts"),
        (b"", "empty"),
    ],
)
def test_an_unclear_table_is_refused(content, cause):
    Path("a.csv").write_bytes(content)
    message = refusal("run", saved(sentiment(), "model"), "--data=a.csv", "--out=out", *GIVEN)
    assert "a.csv: " in message and cause in message


def test_a_tokenizer_is_needed_and_checked():
    Path("a.csv").write_text(CLEAN)
    command = ["run", saved(sentiment(), "model"), "--data=a.csv", "--out=out"]
    assert "tokenizer.json is missing" in refusal(*command)
    Path("tokenizer.json").write_text('{"model": 1}')
    assert "tokenizer.json: it cannot be read as a Hugging Face tokenizer" in refusal(*command, *GIVEN)


@pytest.mark.parametrize(("length", "side"), [(8, None), (9, None), (9, "left")])
def test_pairs_are_cut_and_padded_as_the_tokenizer_does(length, side, reference):
    sizes = [(1, 1), (9, 1), (2, 9), (7, 7), (9, 8)]
    pairs = [("the " + "good " * (first - 1), "a " + "bad " * (second - 1)) for first, second in sizes]
    reference.enable_truncation(length, direction=side or "right")
    reference.enable_padding(pad_id=1, length=length, direction=side or "right")
    if side:
        reference.save("tokenizer.json")
    Path("a.csv").write_text("b,a\n" + "".join(f"{second},{first}\n" for first, second in pairs))
    samples = fed(sentiment(length, batch=2), "a.csv", "--text-column=a", "--text-column=b")
    expected = reference.encode_batch([*pairs, pairs[-1]])
    for name, field in [("input_ids", "ids"), ("attention_mask", "attention_mask"), ("token_type_ids", "type_ids")]:
        assert np.concatenate([sample[name] for sample in samples]).tolist() == [
            getattr(row, field) for row in expected
        ]


PASSAGE = "Café. " + "A film. " * 6 + "The Red boat sails at dawn."
QUESTIONS = [("What sails?", ["the red boat"]), ("What red boat?", ["film", "boat sails"]), ("When?", ["dawn"])]


def squad(questions):
    qas = [
        {"id": f"q{index}", "question": question, "answers": [{"text": text} for text in answers]}
        for index, (question, answers) in enumerate(questions)
    ]
    Path("squad.json").write_text(json.dumps({"data": [{"paragraphs": [{"context": PASSAGE, "qas": qas}]}]}))
    return "squad.json"


@pytest.mark.parametrize("length", ["length", 16])
def test_exact_match_and_f1(length):
    # One answers "Red boat", and the other "Red boat sails". "what" is only in questions, where no answer may lie.
    first = reader({"red": 5, "what": 9}, {"boat": 5, "what": 9}, length)
    second = reader({"red": 5}, {"boat": 4, "sails": 5}, length)
    report = compare(first, second, squad(QUESTIONS), *GIVEN)
    assert (report["samples"] > 3, report["task"]["items"]) == (length == 16, 3)
    assert task_scores(report, "float") == pytest.approx({"exact_match": 1 / 3, "f1": (1 + 0.5) / 3, "agreement": 1})
    assert task_scores(report) == pytest.approx({"exact_match": 0, "f1": (0.8 + 0.8) / 3, "agreement": 0})
    start, worst = PASSAGE.index("Red"), report["task"]["changed"][0]
    assert (worst["name"], worst["float"]) == ("q0", f"characters {start} to {start + 8}, F1 100%")
    assert "boat" not in json.dumps(report["task"])


def test_questions_with_no_answer():
    questions = [("What sails?", ["red boat"]), ("Who?", []), ("When?", [])]
    abstaining = reader({"red": 5, "[CLS]": 6}, {"boat": 5, "[CLS]": 6})
    rows = [{"question": question, "context": PASSAGE, "answers": {"text": texts}} for question, texts in questions]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for data in (squad(questions), "rows.jsonl"):
        report = compare(reader({"red": 5}, {"boat": 5}), abstaining, data, *GIVEN)
        assert [task_scores(report, side)["exact_match"] for side in ("float", "quantized")] == [1 / 3, 2 / 3]
    # In a set where every question has an answer, a model may not abstain.
    assert task_scores(compare(abstaining, abstaining, squad(questions[:1]), *GIVEN))["exact_match"] == 1


def test_quotes_in_two_rows_do_not_join_the_rows_between_them():
    case = REGRESSIONS / "tsv-quotes"
    report = compare(case / "txt.onnx", case / "txt8.onnx", case / "quote.tsv", "--tokenizer", case / "tokenizer.json")
    assert report["samples"] == 5
