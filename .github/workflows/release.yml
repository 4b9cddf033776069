# A tag such as v0.1.0 gives a draft release, with the files for both processors. A person publishes it.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    name: ${{ matrix.machine }}
    strategy:
      matrix:
        include:
          - { machine: x86_64, runner: ubuntu-24.04 }
          - { machine: aarch64, runner: ubuntu-24.04-arm }
    # The profile comes from running the binary, so each is built on its own processor.
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    container:
      image: rust:1.95-bookworm
      # The tests make networks and containers of their own, and boot a systemd.
      options: --privileged --init
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      - name: Check that the tag names the crate's version
        run: |
          source deploy/packaging/common.sh
          [[ $GITHUB_REF_NAME == "v${version:?}" ]] || fail "the tag is $GITHUB_REF_NAME, but Cargo.toml has $version"
      - run: deploy/release
      - name: Run the scenarios against its binary
        run: SELVEDGE_TEST_BINARY=$PWD/target/packaging/selvedge cargo test --locked --test scenarios --test together
      - name: Install its package, and run its image
        run: SELVEDGE_TEST_DIST=target/dist tests/external/run -k test_release
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.machine }}
          path: target/dist
          if-no-files-found: error

  draft:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
      - name: Join the two, with one list of checksums
        run: |
          mkdir dist
          for machine in aarch64 x86_64; do
            (cd $machine && sha256sum --check SHA256SUMS && rm SHA256SUMS && cp -- * ../dist)
          done
          (cd dist && sha256sum -- * >../SHA256SUMS)
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "CHANGELOG.md says what has changed." SHA256SUMS dist/*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
