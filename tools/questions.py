"""Makes the harness's own recordings. The voice was trained on public-domain LibriVox speech."""

from antiphon_bench.speech import QUESTIONS
from antiphon_client.internal.files import BYTES_A_SECOND, audio_writer
from antiphon_studies.plain import load_voice, speak

_QUESTIONS = [
    "How tall is Mount Everest?",
    "Can you recommend a good book?",
    "Why do cats purr?",
    "Is a tomato a fruit?",
    "Where do penguins live?",
    "How do I boil an egg?",
    "Which planet is closest to the sun?",
    "Do you like music?",
    "When did the Roman Empire fall?",
    "Could you explain gravity?",
    "Who built the pyramids?",
    "Are spiders insects?",
]

if __name__ == "__main__":
    speaker, quiet = load_voice("en_US-john-medium"), bytes(BYTES_A_SECOND // 4)
    for number, question in enumerate(_QUESTIONS, start=1):
        (QUESTIONS / f"{number:02}.txt").write_text(f"{question}\n")
        with audio_writer(str(QUESTIONS / f"{number:02}.opus")) as write:
            write(quiet + speak(speaker, question) + quiet)
