"""Speech: data2vec pre-training of an encoder, and recognition with CTC."""

from trainkit.errors import require

require("soundfile", "speech")
require("soxr", "speech")
