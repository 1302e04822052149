# The standard sandbox image. `glovebox image build` builds it.
ARG BASE=debian:bookworm-slim
FROM ${BASE}
# A base that already has every package needs no network.
RUN packages="bash ca-certificates curl fonts-dejavu-core fonts-noto-cjk git nodejs procps \
      python3 python3-matplotlib python3-openpyxl python3-pandas python3-pip python3-pytest python3-venv" \
 && if ! dpkg -s $packages >/dev/null 2>&1 || ! command -v npm >/dev/null; then \
      apt-get update \
      && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $packages \
      && { command -v npm || apt-get install -y --no-install-recommends npm; } \
      && rm -rf /var/lib/apt/lists/*; \
    fi \
 && ln -sf python3 /usr/bin/python \
 && useradd --uid 1000 --no-create-home --home-dir /tmp/home sandbox
USER 1000:1000
WORKDIR /workspace
