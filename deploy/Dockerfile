# Build from the repository's root: docker build -f deploy/Dockerfile --target engine .
#
# Both images hold GPL code: x264 and x265 in av's wheel, and in the engine's, Piper and espeak-ng.
# Whoever distributes one must meet the GPL's terms, source included. See docs/models.md.

FROM python:3.11-slim AS gateway
RUN useradd --create-home antiphon && install -d -o antiphon /models /keys
COPY . /source
RUN pip install --no-cache-dir "/source[mcp,webrtc]"
ENV ANTIPHON_HOST=0.0.0.0 ANTIPHON_LOG_FORMAT=json HF_HOME=/models
USER antiphon
EXPOSE 8000
ENTRYPOINT ["antiphon"]
CMD ["gateway"]

FROM gateway AS engine
# PyPI's torch brings CUDA's libraries with it. For a GPU, add vllm.
ARG EXTRAS=engine,diffusion
USER root
# Triton, which vLLM uses, compiles as it runs.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir "/source[${EXTRAS}]"
USER antiphon
VOLUME /models
CMD ["serve"]
