import pickle
import struct

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_array_equal
from scipy.io import wavfile

from volterrakit.recordings.reading import read_recording

LONG = 2**20 + 5


@pytest.fixture
def path(tmp_path):
    return tmp_path / "take.WAV"


@pytest.fixture(scope="module")
def long_channel(tmp_path_factory):
    counts = np.random.default_rng(0).integers(-32768, 32768, size=(LONG, 2), dtype=np.int16)
    path = tmp_path_factory.mktemp("audio") / "long.wav"
    wavfile.write(path, 48_000, counts)
    return read_recording(path)["channel2"], counts[:, 1] / 32768


@pytest.mark.parametrize(
    "stored",
    [
        np.array([0, 128, 192], np.uint8),
        np.array([-(2**15), 0, 2**14], np.int16),
        np.array([-(2**31), 0, 2**30], np.int32),
        np.array([-1, 0, 0.5], np.float32),
    ],
)
def test_audio_is_scaled_to_one(path, stored):
    wavfile.write(path, 8000, np.column_stack([stored, stored[::-1]]))
    recording = read_recording(path)
    assert_array_equal(list(recording.values()), [[-1, 0, 0.5], [0.5, 0, -1]])
    assert recording.rate == 8000


@pytest.mark.parametrize(
    "key",
    [
        *(slice(None), slice(10, 300_000), slice(-7, None), slice(5, 5), slice(3, None, 7)),
        *(slice(None, None, -3), slice(LONG - 2, LONG + 9), (slice(4),), 17, -1, [5, 2], ...),
    ],
)
def test_a_long_channel_is_indexed_like_an_array(long_channel, key):
    channel, expected = long_channel
    assert_array_equal(channel[key], expected[key], strict=True)


def test_a_long_channel_pickles_without_its_samples(long_channel):
    channel, expected = long_channel
    assert (channel.shape, channel.dtype, channel.ndim, len(channel)) == ((LONG,), float, 1, LONG)
    assert len(pickle.dumps(channel)) < 1000
    assert_array_equal(np.asarray(pickle.loads(pickle.dumps(channel))), expected)
    with pytest.raises(IndexError):
        channel[LONG]


def test_a_long_file_that_was_replaced_is_noticed(path):
    wavfile.write(path, 8000, np.zeros(LONG, np.uint8))
    channel = read_recording(path).channel(1)
    wavfile.write(path, 8000, np.zeros(100, np.uint8))
    with pytest.raises(ValueError, match="has changed"):
        channel[:10]


@pytest.mark.parametrize(
    ("container", "endian"), [("WAV", "FILE"), ("WAV", "BIG"), ("WAVEX", "FILE"), ("RF64", "FILE")]
)
def test_a_truncated_file_is_refused(path, container, endian):
    soundfile.write(path, np.full(501, 0.25), 8000, "PCM_24", endian, container)
    assert_array_equal(read_recording(path).channel(1), np.full(501, 0.25))
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(ValueError, match=r"declares 1,50[34] bytes"):
        read_recording(path)


@pytest.mark.parametrize("declared", [0, 64, 0x7FFFEFFE, 0x7FFFF000, 0xFFFFFFFF])
@pytest.mark.parametrize("length", [100, LONG])
def test_a_file_whose_header_was_never_filled_in_is_read_whole(path, declared, length):
    counts = np.arange(length).astype(np.int16)
    wavfile.write(path, 8000, counts)
    data = bytearray(path.read_bytes())
    data[4:8], data[40:44] = (struct.pack("<I", n % 2**32) for n in (declared + 36, declared))
    path.write_bytes(data)
    assert_array_equal(read_recording(path).channel(1)[:], counts / 2**15)


@pytest.mark.parametrize("tail", [b"LIST\4\0\0\0INFO", b"TAG" + bytes(125)])
def test_tags_after_the_samples_are_no_samples(path, tail):
    wavfile.write(path, 8000, np.ones(100, np.int16))
    path.write_bytes(path.read_bytes() + tail)
    assert len(read_recording(path).channel(1)) == 100


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_a_notice_after_the_samples_of_an_aiff_is_no_samples(tmp_path, subtype):
    with soundfile.SoundFile(path := tmp_path / "a.aiff", "w", 8000, 1, subtype) as file:
        file.write(np.full(201, 0.25))
        file.copyright = "All rights reserved"
    assert_array_equal(read_recording(path).channel(1), np.full(201, 0.25))


@pytest.mark.parametrize("name", ["a.flac", "a.aiff"])
def test_other_audio_is_read_whole_or_refused(tmp_path, name):
    samples = np.random.default_rng(0).integers(-999, 999, 9000) / 2**15
    soundfile.write(path := tmp_path / name, samples, 8000)
    assert_array_equal(read_recording(path).channel(1), samples)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(ValueError, match="Cannot read"):
        read_recording(path)


def test_a_file_without_samples_is_refused(path):
    wavfile.write(path, 8000, np.zeros(0, np.int16))
    with pytest.raises(ValueError, match="no samples"):
        read_recording(path)


def test_a_flac_file_of_unknown_length_is_refused(tmp_path):
    soundfile.write(path := tmp_path / "a.flac", np.zeros(100), 8000)
    data = path.read_bytes()
    # The count of samples ends at byte 26.
    path.write_bytes(data[:22] + bytes(4) + data[26:])
    with pytest.raises(ValueError, match="states no length"):
        read_recording(path)
