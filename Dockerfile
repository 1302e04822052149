# The server's image. The sandboxes' image is deploy/sandbox.Dockerfile.
ARG GO_IMAGE=golang:1.26-bookworm
ARG BASE=gcr.io/distroless/static-debian12

FROM ${GO_IMAGE} AS build
WORKDIR /src
ENV CGO_ENABLED=0 GOFLAGS="-trimpath -buildvcs=false" GOTOOLCHAIN=auto
COPY go.mod go.sum ./
RUN go mod download
COPY . .
# The overlay embeds the guest, so that the server needs no Go at run time.
RUN mkdir -p /out/bin /out/state/glovebox \
 && go build -ldflags="-s -w" -o /out/bin/glovebox-guest ./cmd/glovebox-guest \
 && printf '{"Replace":{"internal/guestbin/prebuilt/guest-%s":"/out/bin/glovebox-guest"}}' "$(go env GOARCH)" >/out/overlay.json \
 && go build -ldflags="-s -w" -overlay /out/overlay.json -o /out/bin/glovebox ./cmd/glovebox

# Tests build this stage alone, over an /out that they make on the host.
FROM ${BASE}
COPY --from=build /out/bin/ /usr/local/bin/
COPY --from=build --chown=65532:65532 /out/state/ /var/lib/
ENV HOME=/var/lib/glovebox GLOVEBOX_HOME=/var/lib/glovebox/home
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/glovebox"]
CMD ["serve"]
