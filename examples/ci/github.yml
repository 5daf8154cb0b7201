# Copy this to .github/workflows/. Each self-hosted runner has edgeproof installed, and a label
# for each device that is attached to it, such as pixel-8a. The profiles are in models/.
name: Models on hardware

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash # With pipefail, so that `| tee` keeps the exit status.

jobs:
  list:
    # A pull request runs its own code on your runners, so forks are left out.
    if: ${{ !github.event.pull_request.head.repo.fork }}
    runs-on: self-hosted
    outputs:
      matrix: ${{ steps.list.outputs.matrix }}
    steps:
      - uses: actions/checkout@v5
      - id: list
        run: |
          matrix=$(edgeproof matrix models)
          echo "matrix=$matrix" >>"$GITHUB_OUTPUT"

  prove:
    needs: list
    name: ${{ matrix.name }}
    runs-on: [self-hosted, "${{ matrix.device }}"]
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.list.outputs.matrix) }}
    env:
      PROFILE: ${{ matrix.profile }}
      TARGET: ${{ matrix.target }}
      DEVICE: ${{ matrix.device_profile }}
      PLACE: ${{ matrix.on }}
    steps:
      - uses: actions/checkout@v5
        with:
          lfs: true
      - name: Check the gates
        run: |
          edgeproof run "$PROFILE" --target "$TARGET" --device "$DEVICE" --on "$PLACE" \
            --strict --markdown --history history | tee -a "$GITHUB_STEP_SUMMARY"

      - if: github.event_name == 'pull_request'
        uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
          lfs: true
      - name: Compare with the base branch
        if: github.event_name == 'pull_request'
        run: |
          test -f "base/$PROFILE" || exit 0 # A new model has nothing to be compared with.
          echo >>"$GITHUB_STEP_SUMMARY"
          edgeproof compare "base/$PROFILE" "$PROFILE" --target "$TARGET" --device "$DEVICE" \
            --on "$PLACE" --strict --out comparison | tee -a "$GITHUB_STEP_SUMMARY"

      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.name }}
          path: |
            out/**/report.*
            out/**/junit.xml
            history/

  lab:
    needs: prove
    if: ${{ !cancelled() && needs.prove.result != 'skipped' }}
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v5 # It empties the folder.
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - uses: actions/cache/restore@v4
        with:
          path: kept
          key: edgeproof-${{ github.run_id }}
          restore-keys: edgeproof-
      - name: Compare the whole run with the last one on main
        run: |
          test -d kept/out || exit 0
          rm -f out/junit.xml # It lists the jobs of only one runner.
          edgeproof compare kept/out out | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Draw the trends
        if: ${{ !cancelled() }}
        run: |
          mkdir -p kept && rm -rf kept/out out/junit.xml && cp -r out history kept/
          edgeproof history kept/history --out history.html
      - if: ${{ !cancelled() && github.event_name == 'push' }}
        uses: actions/cache/save@v4
        with:
          path: kept
          key: edgeproof-${{ github.run_id }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v5
        with:
          name: history
          path: history.html
