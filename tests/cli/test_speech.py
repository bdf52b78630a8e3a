"""Features against transformers and SciPy, and word error rates against jiwer."""

import itertools
import json
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile
from nets import single
from scipy.signal import resample_poly
from task_models import LETTERS, WHISPER_MARKS, WORDS, listener, rounded, speech_decoder, write_clips, write_tokenizer
from tools import compare, refusal, run, saved, session, sqnr, task_scores
from transformers import Wav2Vec2FeatureExtractor, WhisperFeatureExtractor

PLAIN = jiwer.Compose(
    [
        jiwer.ToLowerCase(),
        jiwer.RemovePunctuation(),
        jiwer.RemoveMultipleSpaces(),
        jiwer.Strip(),
        jiwer.ReduceToListOfListOfWords(),
    ]
)
SAID = ["Ab, c!", "b a ca", "C'a b b a", "abc", "a b c a b"]


def wer(references, texts):
    return jiwer.wer(references, texts, PLAIN, PLAIN)


def chirp(rate, seconds=2):
    time = np.arange(rate * seconds) / rate
    return 0.4 * np.sin(2 * np.pi * 900 * time**2) + np.random.default_rng(0).normal(0, 0.01, time.size)


@pytest.mark.parametrize(
    ("name", "subtype", "rate"),
    [
        ("a.wav", "PCM_16", 22050),
        ("a.wav", "PCM_24", 48000),
        ("a.wav", "FLOAT", 8000),
        ("a.WAV", "PCM_U8", 16000),
        ("a.flac", "PCM_24", 44100),
    ],
)
def test_a_waveform_is_mono_and_resampled(name, subtype, rate):
    soundfile.write(name, np.stack([chirp(rate), 0.5 * chirp(rate)[::-1]], 1), rate, subtype)
    expected = resample_poly(soundfile.read(name)[0].mean(1), 16000, rate)
    [found] = run(single("Identity", shape=(1, "samples")), name)
    assert sqnr(expected, found["y"][0]) > 100


@pytest.mark.parametrize(
    ("extractor", "shape"),
    [
        (WhisperFeatureExtractor(), (1, 80, 3000)),
        (WhisperFeatureExtractor(feature_size=128, chunk_length=2), (1, 128, 200)),
        (Wav2Vec2FeatureExtractor(do_normalize=True), (1, "samples")),
    ],
)
def test_features_are_those_of_the_preprocessors_config(extractor, shape):
    Path("clips").mkdir()
    extractor.save_pretrained("clips")
    soundfile.write("clips/a.wav", chirp(16000), 16000, "FLOAT")
    [expected] = extractor(chirp(16000), sampling_rate=16000, return_tensors="np").values()
    [found] = run(single("Identity", shape=shape), "clips")
    assert found["y"].shape == expected.shape and sqnr(expected, found["y"]) > 90


def ctc_texts(model, clips):
    tops = (session(model).run(None, {"input_values": clip[None]})[0][0].argmax(-1) for clip in clips)
    return ["".join(LETTERS[top] for top, _ in itertools.groupby(row) if top).replace("|", " ") for row in tops]


TRANSCRIPTS = {
    "table": {
        "clips/metadata.csv": "file_name,transcription\n" + "".join(f'{n},"{said}"\n' for n, said in enumerate(SAID))
    },
    "namesakes": {f"clips/{n}.txt": f"{said}\r\n" for n, said in enumerate(SAID)},
    "librispeech": {"clips/19-198.trans.txt": "".join(f"{n} {said}\n" for n, said in reversed(list(enumerate(SAID))))},
    "lines": {"clips/said.txt": "\n".join(SAID)},
}


@pytest.mark.parametrize("form", TRANSCRIPTS)
def test_a_ctc_model_against_transcripts(form):
    clips, model = write_clips(), listener()
    for name, text in TRANSCRIPTS[form].items():
        Path(name).write_text(text)
    report = compare(model, rounded(model, 3), "clips", "--tokenizer=vocab.json")
    found = [task_scores(report, side)["wer"] for side in ("float", "quantized")]
    assert found == pytest.approx([wer(SAID, ctc_texts(one, clips)) for one in (model, rounded(model, 3))])
    assert report["task"]["kind"] == "speech" and "unused" not in report


def test_a_ctc_model_against_the_float_one():
    clips, model = write_clips(), listener()
    expected = wer(ctc_texts(model, clips), ctc_texts(rounded(model, 7), clips))
    report = compare(model, rounded(model, 7), "clips", "--tokenizer=vocab.json", "--require=wer=1%", status=1)
    assert 0.01 < expected == pytest.approx(task_scores(report)["wer"])
    task = compare(model, rounded(model, 7), "clips")["task"]
    assert [score["metric"] for score in task["scores"]] == ["kl", "agreement"] and "vocab.json" in task["labels"]


def transcribed(encoder, decoder, clip, prompt=None):
    """As Whisper decodes. Returns the text and the prompt."""
    end, start, english, german, _, transcribe, no_timestamps = range(len(WORDS), len(WORDS) + len(WHISPER_MARKS))
    [states], runner = session(encoder).run(None, {"input_values": clip[None]}), session(decoder)

    def scores(ids):
        return runner.run(None, {"input_ids": np.array([ids]), "encoder_hidden_states": states})[0][0, -1]

    prompt = prompt or [start, english + scores([start])[[english, german]].argmax(), transcribe, no_timestamps]
    ids = []
    while (token := scores(prompt + ids)[: end + 1].argmax()) != end:
        ids.append(token)
    return " ".join(WORDS[token] for token in ids), prompt


@pytest.mark.parametrize(("levels", "worse"), [((2, 60), "encoder"), ((60, 2), "decoder")])
def test_an_encoder_with_its_decoder(levels, worse):
    write_tokenizer(WHISPER_MARKS)
    clips, floats = write_clips(12), [listener(16, "last_hidden_state"), speech_decoder()]
    others = [rounded(model, count) for model, count in zip(floats, levels, strict=True)]
    texts, prompts = zip(*(transcribed(*floats, clip) for clip in clips), strict=True)

    def rate(*halves):
        return wer(list(texts), [transcribed(*halves, *given)[0] for given in zip(clips, prompts, strict=True)])

    decoders = ["--decoder", saved(others[1], "decoder_q"), "--decoder", saved(floats[1], "decoder")]
    report = compare(floats[0], others[0], "clips", "--tokenizer=tokenizer.json", *decoders)
    halves = report["task"]["halves"]
    found = task_scores(report)["wer"], halves["encoder"]["wer"], halves["decoder"]["wer"]
    assert found == pytest.approx((rate(*others), rate(others[0], floats[1]), rate(floats[0], others[1])))
    assert halves["worse"] == worse and "cat" not in json.dumps(report["task"])

    given = ["--tokenizer=tokenizer.json", "--encoder", saved(floats[0], "encoder")]
    assert task_scores(compare(floats[1], others[1], "clips", *given))["kl"] == pytest.approx(
        halves["decoder"]["kl"], rel=0.5
    )


def test_clips_that_cannot_be_used_are_named():
    write_clips()
    Path("clips/1.flac").write_bytes(Path("clips/1.flac").read_bytes()[:900])
    Path("clips/2.wav").write_bytes(Path("clips/2.wav").read_bytes()[:2000])
    Path("clips/5.mp3").write_bytes(b"ID3" + bytes(100))
    soundfile.write("clips/6.wav", chirp(16000), 16000)
    model = single("Identity", shape=(1, 3200))
    unused = {entry["file"]: entry["reason"] for entry in compare(model, model, "clips")["unused"]}
    assert list(unused) == ["1.flac", "2.wav", "5.mp3", "6.wav"]
    assert "cut short" in unused["2.wav"] and "it lasts 2 s, and the model takes 0.2 s" in unused["6.wav"]


def test_what_is_missing_is_asked_for():
    write_clips()
    encoder, decoder = saved(listener(16, "last_hidden_state"), "encoder"), saved(speech_decoder(), "decoder")
    assert "give its decoder" in compare(encoder, encoder, "clips")["task"]["labels"]
    assert "as with --encoder" in refusal("compare", decoder, decoder, "--data=clips")
    assert "its tokenizer.json is missing" in refusal("compare", encoder, encoder, "--data=clips", "--decoder", decoder)
    other = saved(single("Identity", shape=(1, 40, "frames")), "other")
    assert "Give the model's preprocessor_config.json" in refusal("compare", other, other, "--data=clips")
