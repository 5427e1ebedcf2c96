name: Test and publish the book

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/vduq
            ~/.cache/huggingface
          key: data-${{ hashFiles('vduq/datasets/sources.py') }}
      - run: make install
      - name: Fetch the data and the pretrained weights
        run: |
          .venv/bin/python -m tools.weights
          .venv/bin/python -m vduq data uci libsvm australian_split mnist cifar10 cifar100 svhn ihdp clinc150
      - run: make test
        env:
          VDUQ_REQUIRE_ALL: "1"
      - uses: actions/upload-pages-artifact@v3
        with:
          path: _build/html

  publish:
    if: github.event_name == 'push'
    needs: test
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4
