"""Packages that were written for ONNX Runtime, with only the class of their sessions changed."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from canela.onnx import InferenceSession

pytestmark = pytest.mark.full
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def test_rapidocr_reads_the_same_text(monkeypatch):
    import cv2
    import rapidocr

    lines = ["Canela compiles models", "Invoice 2741", "Total: 18.50"]
    pages = [np.full((*size, 3), 255, np.uint8) for size in [(220, 520), (330, 480)]]
    for page in pages:
        for row, line in enumerate(lines, 1):
            cv2.putText(page, line, (20, 60 * row), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 0, 0), 2)
    # The models that come with the package, so that it downloads none.
    folder = Path(rapidocr.__file__).with_name("models")
    paths = {
        f"{x}.model_path": str(*folder.glob(f"*_{x.lower()}_*")) for x in ("Det", "Cls", "Rec")
    }
    theirs = rapidocr.RapidOCR(params=paths)
    engine = "rapidocr.inference_engine.onnxruntime.main"
    monkeypatch.setattr(f"{engine}.InferenceSession", InferenceSession)
    ours = rapidocr.RapidOCR(params=paths)
    for page in pages:
        got, want = ours(page), theirs(page)
        assert got.txts == want.txts
        assert "Invoice" in " ".join(got.txts)
        np.testing.assert_array_equal(got.boxes, want.boxes)
        np.testing.assert_allclose(got.scores, want.scores, 0, 1e-4)
    for part in (ours.text_det, ours.text_cls, ours.text_rec):
        assert part.session.session.model.compilations == 1


def test_piper_says_the_same(monkeypatch):
    import huggingface_hub as hub
    import piper

    repository, name = VOICE
    try:
        files = [hub.hf_hub_download(repository, name + suffix) for suffix in ("", ".json")]
    except OSError as error:
        pytest.skip(f"the voice cannot be downloaded: {error}")
    theirs = piper.PiperVoice.load(*files)
    monkeypatch.setattr(onnxruntime, "InferenceSession", InferenceSession)
    ours = piper.PiperVoice.load(*files)
    steady = piper.SynthesisConfig(noise_scale=0, noise_w_scale=0)
    for text in ("A", "Yes.", "One program speaks sentences of every length."):
        (got,), (want,) = (voice.synthesize(text, steady) for voice in (ours, theirs))
        np.testing.assert_allclose(got.audio_float_array, want.audio_float_array, 0, 1e-3)
    for ids in ([1], [1, 2], [1, 0, 14, 2]):
        got, want = (voice.phoneme_ids_to_audio(ids, steady) for voice in (ours, theirs))
        np.testing.assert_allclose(got, want, 0, 1e-4)
    assert ours.session.model.compilations == 1
