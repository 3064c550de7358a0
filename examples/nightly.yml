# Runs metaopt every night, and opens a pull request when the agent is shown to be better.
# Copy it to .github/workflows/ in the repo that holds your agent and its metaopt.toml.
# docs/nightly.md in metaopt's repo lists the settings that it needs.
name: metaopt

# Never add a trigger that others can fire, such as pull_request: the job holds your keys.
on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:

concurrency: metaopt

permissions:
  contents: write
  pull-requests: write

defaults:
  run:
    shell: bash

jobs:
  improve:
    runs-on: ubuntu-latest
    timeout-minutes: 350
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0  # A run's branch starts at the commit on which the run began.
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      # Add whatever your agent needs, such as: pip install -r requirements.txt
      - name: Install
        env:
          METAOPT_SOURCE: ${{ vars.METAOPT_SOURCE }}
        run: pip install "${METAOPT_SOURCE:?Set this variable to a git URL or a wheel of metaopt}"

      # The record holds val and test answers, and a fork's pull request can read this cache.
      # So it is only ever stored encrypted, and no artifact holds it or report.html.
      - uses: actions/cache/restore@v4
        with:
          path: ${{ runner.temp }}/record.enc
          key: metaopt-record-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: metaopt-record-

      - name: Unpack the record
        id: unpack
        env:
          RECORD_KEY: ${{ secrets.METAOPT_RECORD_KEY }}
        run: |
          : "${RECORD_KEY:?Set the secret METAOPT_RECORD_KEY to a long random text}"
          if [ -f "$RUNNER_TEMP/record.enc" ]; then
            openssl enc -d -aes-256-cbc -pbkdf2 -pass env:RECORD_KEY -in "$RUNNER_TEMP/record.enc" |
              tar -xz
          fi

      - name: Decide where to start
        id: plan
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          start=""  # This begins the first run, or continues an unfinished one.
          if last=$(metaopt report --json) && [ "$(jq -r .status <<<"$last")" = finished ]; then
            run=$(jq -r .run <<<"$last")
            request=$(gh pr list --head "metaopt-$run" --state all --json state |
              jq -r '.[0].state // empty')
            if [ "$request" = OPEN ]; then
              start="wait"
              echo "The pull request of run $run is still open." >>"$GITHUB_STEP_SUMMARY"
            elif [ "$request" = MERGED ] || [ "$(jq '.edits | length' <<<"$last")" = 0 ]; then
              start="--from=$run"  # It keeps the lessons, and brings no edit that you lack.
            elif [ -n "$request" ] || [ "$(jq -r .verdict <<<"$last")" != improved ]; then
              start="--new"
            fi  # Otherwise a gain was never proposed, and a plain run only reports it again.
          fi
          echo "start=$start" >>"$GITHUB_OUTPUT"

      - name: Run
        id: run
        if: steps.plan.outputs.start != 'wait'
        env:
          START: ${{ steps.plan.outputs.start }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}  # as `api_key_env` names it
        run: |
          # An error can quote a held-out task, so the run's log stays out of the job's.
          log="$RUNNER_TEMP/metaopt.log"
          night() {
            status=0
            timeout 5h metaopt run --fail-unless improved "$@" >"$log" 2>&1 || status=$?
          }
          night ${START:+"$START"}
          # metaopt asks for a new run when the repo has changed too much to go on.
          if [ "$status" = 1 ] && tail -n 1 "$log" | grep -qF 'metaopt run --new'; then
            night --new
          fi
          metaopt report --markdown >>"$GITHUB_STEP_SUMMARY" || true
          case $status in
            0) echo "improved=true" >>"$GITHUB_OUTPUT" ;;
            3) echo "No gain was shown. The summary says why." ;;
            124) echo "Time is up. The next night carries on." ;;
            *) echo "::error::metaopt stopped. The summary or this check says why."
               metaopt check || true
               exit "$status" ;;
          esac

      - name: Pack the record
        id: pack
        if: always() && steps.unpack.outcome == 'success' && hashFiles('runs/*/run.db') != ''
        env:
          RECORD_KEY: ${{ secrets.METAOPT_RECORD_KEY }}
        run: |
          metaopt gc || true
          tar -cz runs/[0-9][0-9][0-9] |
            openssl enc -aes-256-cbc -pbkdf2 -pass env:RECORD_KEY -out "$RUNNER_TEMP/record.enc"

      - uses: actions/cache/save@v4
        if: always() && steps.pack.outcome == 'success'
        with:
          path: ${{ runner.temp }}/record.enc
          key: metaopt-record-${{ github.run_id }}-${{ github.run_attempt }}

      - name: Open a pull request
        if: steps.run.outputs.improved == 'true'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          report=$(metaopt report --json)
          run=$(jq -r .run <<<"$report")
          if [ "$(jq '.edits | length' <<<"$report")" = 0 ]; then
            exit 0  # The gain is from a cheaper model alone, as the summary says.
          fi
          metaopt export --run "$run" --branch "metaopt-$run"
          gh auth setup-git
          git push --force origin "metaopt-$run"
          metaopt report --run "$run" --markdown |
            gh pr create --head "metaopt-$run" --base "$GITHUB_REF_NAME" \
              --title "Improve the agent (metaopt run $run)" --body-file -
