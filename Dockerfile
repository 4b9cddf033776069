# docker build -t selvedge .
# docker run -p 8080:8080 -e SELVEDGE_ORIGIN=http://web:3000 selvedge
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
# `--build-arg PGO=no` builds once, without profile-guided optimisation.
ARG PGO=yes
WORKDIR /source
RUN [ "$PGO" = no ] || { apt-get update && rustup component add llvm-tools \
    && apt-get install --yes --no-install-recommends python3 nginx wrk nghttp2-client curl openssl; }
COPY . .
RUN if [ "$PGO" = no ]; then cargo build --release --locked && cp target/release/selvedge /; \
    else benches/build && cp target/pgo/selvedge /; fi

FROM ${RUNTIME_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /selvedge /usr/local/bin/
# For disk.path, and for ACME's state. A named volume takes its owner from these.
RUN install -d -o 65532 -g 65532 /var/cache/selvedge /var/lib/selvedge
USER 65532:65532
# An edge.toml that is mounted here is found without a flag.
WORKDIR /etc/selvedge
# The admin API stays on the container's loopback unless SELVEDGE_ADMIN and a token are set.
ENV SELVEDGE_DEFAULT_LISTEN=0.0.0.0:8080 STATE_DIRECTORY=/var/lib/selvedge
EXPOSE 8080
# The file may name any ports, so the usual ones are tried in turn. bash spares the image a client.
HEALTHCHECK CMD ["bash", "-c", "for to in 8081/readyz ${SELVEDGE_LISTEN##*:}/.selvedge/readyz {8080,80}/.selvedge/readyz; do (exec 3<>/dev/tcp/127.0.0.1/${to%%/*} && printf 'GET /%s HTTP/1.0\\r\\n\\r\\n' ${to#*/} >&3 && grep -q '^HTTP/1.. 200' <&3) 2>/dev/null && exit 0; done; exit 1"]
ENTRYPOINT ["selvedge"]
CMD ["serve"]
