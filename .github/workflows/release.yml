# Builds the wheels and the binaries, each with the page inside. A tag like v0.5.0 also makes a draft release of them.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  site:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: rustup update stable
      - run: ./dev dist
      - uses: actions/upload-artifact@v4
        with:
          name: site
          path: www/dist
      - uses: actions/upload-artifact@v4
        with:
          name: release-portable
          path: |
            dist/*.zip
            dist/*.tgz

  native:
    needs: site
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-latest, target: aarch64-apple-darwin }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: windows-latest, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: site
          path: www/dist
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup update stable
      # On Linux it builds in a container, for an old glibc.
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --release --out wheels --target-dir target-wheel
      - name: Build the command
        env:
          TARGET: ${{ matrix.target }}
        run: |
          cargo build --locked --release --package quantscope
          version=$(target/release/quantscope --version | cut -d' ' -f2)
          mkdir dist
          cp wheels/*.whl dist
          tar -czf "dist/quantscope-$version-$TARGET.tar.gz" LICENSE -C target/release "quantscope$([[ $RUNNER_OS != Windows ]] || echo .exe)"
      - name: Try both on the demo
        working-directory: www/demo
        run: |
          pip install ../../dist/*.whl
          for command in quantscope ../../target/release/quantscope; do
            "$command" diagnose digits.onnx digits_int8.onnx --data digits.npz --fail-under 20 --html report.html
          done
          python -c "import quantscope; assert quantscope.fix('digits.onnx', 'digits_int8.onnx', 'digits.npz', target_sqnr=30).report.fix.met"
      - uses: actions/upload-artifact@v4
        with:
          name: release-${{ matrix.target }}
          path: dist

  publish:
    if: github.ref_type == 'tag'
    needs: native
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: release-*
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
