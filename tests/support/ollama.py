"""A real Ollama on loopback, with its own home and no cloud, serving models that are made here."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import httpx
import pytest

# Ollama learns what a model can do from its Go template, so each model's is written again in Go.
SMOLVLM = """<|im_start|>{{ range .Messages }}
{{- if eq .Role "system" }}System{{ else if eq .Role "assistant" }}Assistant{{ else }}User{{ end -}}
: {{ .Content }}<end_of_utterance>
{{ end }}Assistant:"""
GRANITE = """{{ if or .System .Tools }}<|start_of_role|>system<|end_of_role|>{{ .System }}
{{- if .Tools }}
You have these tools, within <tools></tools> XML tags:
<tools>
{{ range .Tools }}{{ . }}
{{ end }}</tools>

For each call, return a JSON object within <tool_call></tool_call> XML tags:
<tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call>
{{- end }}<|end_of_text|>
{{ end }}
{{- range .Messages }}
{{- if eq .Role "tool" }}<|start_of_role|>user<|end_of_role|>
<tool_response>
{{ .Content }}
</tool_response><|end_of_text|>
{{ else if ne .Role "system" }}<|start_of_role|>{{ .Role }}<|end_of_role|>{{ .Content }}
{{- if .ToolCalls }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}{{ end }}<|end_of_text|>
{{ end }}
{{- end }}<|start_of_role|>assistant<|end_of_role|>"""
CHATML = """{{ range .Messages }}<|im_start|>{{ .Role }}
{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"""


class Ollama:
    def __init__(self, url, environment):
        self.url, self._environment = url, environment

    def create(self, name, model, template=None, **parameters):
        from tools.gguf_files import converted

        text, tower = converted(model)
        lines = [f"FROM {each}" for each in (text, tower) if each]
        lines.append(f'TEMPLATE """{template or (SMOLVLM if tower else GRANITE)}"""')
        # Its threads spin while they wait, so on a busy machine one is far quicker than two.
        parameters = {"temperature": 0, "repeat_penalty": 1, "num_thread": 1, **parameters}
        lines += [f"PARAMETER {key} {value}" for key, value in parameters.items()]
        (file := Path(self._environment["HOME"], "Modelfile")).write_text("\n".join(lines))
        command = ["ollama", "create", name, "--file", file]
        made = subprocess.run(command, env=self._environment, capture_output=True, timeout=300)
        assert made.returncode == 0, made.stderr[-500:]
        return name


@contextlib.contextmanager
def ollama(**variables):
    if not shutil.which("ollama"):
        pytest.skip("needs ollama on the PATH: conda-forge's ollama package has it")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        url = f"http://127.0.0.1:{probe.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as log:
        # Without OLLAMA_NO_CLOUD it asks its makers' site for a list of models.
        environment = {"PATH": os.environ["PATH"], "HOME": home, "OLLAMA_NO_CLOUD": "1"}
        environment |= {"OLLAMA_HOST": url, "OLLAMA_CONTEXT_LENGTH": "4096", **variables}
        with subprocess.Popen(["ollama", "serve"], env=environment, stdout=log, stderr=log) as run:
            try:
                _wait_for(url, run)
                yield Ollama(url, environment)
            finally:
                run.terminate()  # a kill would leave its runner


def _wait_for(url, process):
    deadline = time.monotonic() + 60
    while True:
        with contextlib.suppress(httpx.TransportError):
            httpx.get(url, trust_env=False)
            return
        assert process.poll() is None and time.monotonic() < deadline, "Ollama did not start."
        time.sleep(0.1)
