name: Tools
description: Adds to the Rust image what the project's scripts do not install by themselves
runs:
  using: composite
  steps:
    - uses: actions/setup-node@v4
      with:
        node-version: 20
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
    - shell: bash
      run: |
        rustup component add clippy rustfmt llvm-tools
        git config --global --add safe.directory "$GITHUB_WORKSPACE"
