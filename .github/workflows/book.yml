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
        # If a publisher's server is down, the checks that need its files are skipped and say so.
        continue-on-error: true
        run: |
          .venv/bin/python -c "import timm; timm.create_model('resnet18.a1_in1k', pretrained=True)"
          .venv/bin/python -m vduq data uci libsvm australian_split mnist cifar10 cifar100 svhn ihdp
      - run: make test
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
