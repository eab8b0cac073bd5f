# nginx, two gateways and one engine, at http://localhost:8080/antiphon/
#
#   export ANTIPHON_API_KEY=...
#   docker compose -f deploy/compose.yaml run --rm keys    # once
#   docker compose -f deploy/compose.yaml up
#
# For WebRTC, give each gateway --webrtc-address and its own --webrtc-ports, and publish those as UDP.
name: antiphon

x-gateway: &gateway
  build: { context: .., dockerfile: deploy/Dockerfile, target: gateway }
  environment:
    ANTIPHON_API_KEY: ${ANTIPHON_API_KEY:?set it to the key that clients must give}
    ANTIPHON_ENGINE: tcp://engine:5555
    ANTIPHON_LINK_KEYS: /keys/gateway.keys
    ANTIPHON_FORWARDED_ALLOW_IPS: "*" # only nginx publishes a port
  volumes: ["keys:/keys:ro"]
  stop_grace_period: 40s # longer than --drain-timeout
  restart: unless-stopped

services:
  nginx:
    image: nginx:stable
    ports: ["8080:8080"]
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    depends_on: [gateway-a, gateway-b]
    restart: unless-stopped

  gateway-a:
    <<: *gateway
    command: [gateway, --gateway-name, a]

  gateway-b:
    <<: *gateway
    command: [gateway, --gateway-name, b]

  engine:
    build: { context: .., dockerfile: deploy/Dockerfile, target: engine }
    command: [engine, --bind, "tcp://0.0.0.0:5555", --link-keys, /keys/engine.keys]
    volumes: ["keys:/keys:ro", "models:/models"]
    stop_grace_period: 40s
    restart: unless-stopped
    shm_size: 8gb # vLLM's and NCCL's processes talk through it; Docker's default is 64 MB
    # For a GPU, add this line; and for vLLM, `args: { EXTRAS: "vllm,diffusion" }` to `build`.
    # gpus: all

  keys:
    build: { context: .., dockerfile: deploy/Dockerfile, target: gateway }
    command: [keys, /keys]
    volumes: ["keys:/keys"]
    profiles: [setup]

volumes:
  keys:
  models:
