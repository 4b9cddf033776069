# docker build -t selvedge .
# docker run -p 8080:8080 -e SELVEDGE_ORIGIN=http://web:3000 selvedge
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM ${RUNTIME_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/selvedge /usr/local/bin/
USER 65532:65532
# The admin API stays on the container's loopback unless SELVEDGE_ADMIN and a token are set.
ENV SELVEDGE_LISTEN=0.0.0.0:8080
EXPOSE 8080
# The public port answers this whatever the configuration, and bash spares the image a client.
HEALTHCHECK CMD ["bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/${SELVEDGE_LISTEN##*:} && printf 'GET /.selvedge/readyz HTTP/1.0\\r\\n\\r\\n' >&3 && grep -q '^HTTP/1.. 200' <&3"]
ENTRYPOINT ["selvedge"]
CMD ["serve"]
