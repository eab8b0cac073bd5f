"""Starts speech-to-speech, with local copies of the two things that it would download."""

import nltk
import silero_vad
import torch
from nltk.tokenize import PunktSentenceTokenizer

torch.hub.load = lambda *_, **__: (silero_vad.load_silero_vad(), None)
nltk.download = lambda *_: True
nltk.sent_tokenize = PunktSentenceTokenizer().tokenize

if __name__ == "__main__":
    from speech_to_speech.cli import main

    main()
