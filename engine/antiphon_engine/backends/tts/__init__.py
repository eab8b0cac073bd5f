"""These back ends turn text into speech, and each is an `interfaces.Voice`.

To add a kind of voice, write its module here, pick it by name in `_voice_backend` of
`loading/plan.py`, and give it a branch in `load_voices` and in `loading/downloads.py`.
"""
