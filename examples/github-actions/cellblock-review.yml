# Runs the pull request's code, so it can write nothing. GitHub gives a fork's run no secrets,
# and that run does the checks without a model. cellblock-post.yml posts the result.
name: Cellblock review

on: pull_request

permissions:
  contents: read
  pull-requests: read

concurrency:
  group: cellblock-review-${{ github.event.pull_request.number }}
  cancel-in-progress: true

env:
  # Where you get Cellblock, pinned to a commit.
  INSTALL_FROM: git+https://github.com/OWNER/cellblock@COMMIT

jobs:
  review:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      # Nothing is checked out: Cellblock fetches the change, and runs it only in sandboxes.
      - name: Install Cellblock
        run: pipx install "$INSTALL_FROM"

      - name: Review
        env:
          PULL: ${{ github.event.pull_request.html_url }}
          GITHUB_TOKEN: ${{ github.token }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          CELLBLOCK_MODEL: ${{ secrets.ANTHROPIC_API_KEY != '' && vars.CELLBLOCK_MODEL || '' }}
        run: cellblock review "$PULL" --out review

      # A review that is not complete exits 3, and still has a report.
      - name: Show the report
        if: ${{ !cancelled() && hashFiles('review/report.md') != '' }}
        run: cat review/report.md >> "$GITHUB_STEP_SUMMARY"

      - name: Keep the bundle
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: cellblock-review
          path: review
          retention-days: 7
