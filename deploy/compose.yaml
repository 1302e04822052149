# One server, whose sandboxes are containers beside it. docs/deployment.md has the steps.
services:
  glovebox:
    image: ${GLOVEBOX_IMAGE:-glovebox}
    build: ..
    command: [serve, --backend, docker, --http, "${GLOVEBOX_ADDRESS:-127.0.0.1:8080}"]
    # On the host's network, loopback is the host's and no published port gets round its firewall.
    network_mode: host
    environment:
      HOME: ${GLOVEBOX_STATE:-/var/lib/glovebox}
      GLOVEBOX_HOME: ${GLOVEBOX_STATE:-/var/lib/glovebox}/home
      DOCKER_HOST: unix:///run/docker.sock
    volumes:
      # The daemon binds files from here into sandboxes, so the path must be the same on both sides.
      - ${GLOVEBOX_STATE:-/var/lib/glovebox}:${GLOVEBOX_STATE:-/var/lib/glovebox}
      # Whoever holds this socket is root on the host. Sandboxes never see it.
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/run/docker.sock
    group_add: ["${DOCKER_GID:?set it to the group id of the Docker socket}"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 45s
    restart: unless-stopped
