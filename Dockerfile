# docker build -t selvedge .
# docker run -p 8080:8080 -e SELVEDGE_ORIGIN=http://web:3000 selvedge
#
# deploy/release makes its image from this file too. It gives the stage `files` ready made, so no later stage may RUN.
ARG BUILD_IMAGE=rust:1.95-bookworm
# The stage below, which has no shell. For one with a shell, give debian:trixie-slim.
ARG RUNTIME_IMAGE=libc

FROM ${BUILD_IMAGE} AS build
# `--build-arg PGO=no` builds once, without profile-guided optimisation.
ARG PGO=yes
WORKDIR /source
COPY . .
RUN cd deploy/packaging \
    && if [ "$PGO" = no ]; then ./install-tools binary image-files && ./binary --quick; \
    else ./install-tools binary profile image-files && ./binary; fi \
    && ./notices && ./image-files

FROM scratch AS files
COPY --from=build /source/target/packaging/image/ /

FROM scratch AS libc
COPY --from=files /libc/ /

FROM ${RUNTIME_IMAGE}
COPY --from=files /edge/ /
# For disk.path, and for ACME's state. A named volume takes its owner from these.
COPY --from=files --chown=65532:65532 /empty/ /var/cache/selvedge/
COPY --from=files --chown=65532:65532 /empty/ /var/lib/selvedge/
USER 65532:65532
# An edge.toml that is mounted here is found without a flag.
WORKDIR /etc/selvedge
# The admin API stays on the container's loopback unless SELVEDGE_ADMIN and a token are set.
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    SELVEDGE_DEFAULT_LISTEN=0.0.0.0:8080 STATE_DIRECTORY=/var/lib/selvedge
# For uploads to PHP. The image has no /tmp, and this can be written even with --read-only.
ENV TMPDIR=/dev/shm
EXPOSE 8080
HEALTHCHECK CMD ["selvedge", "ready"]
ENTRYPOINT ["selvedge"]
CMD ["serve"]
