format: jb-book
root: book/index
parts:
  - caption: Learn
    chapters:
      - file: notebooks/quickstart
      - file: notebooks/background
      - file: notebooks/toy_regression
      - file: notebooks/two_moons
      - file: notebooks/feature_collapse
      - file: notebooks/proposition_1
      - file: notebooks/vadam_vs_adam
  - caption: Use
    chapters:
      - file: notebooks/your_data
      - file: notebooks/your_network
      - file: book/rerunning
      - file: book/troubleshooting
  - caption: Reference
    chapters:
      - file: book/scorecard
      - file: book/performance
      - file: book/api
      - file: book/formats
      - file: book/data
      - file: book/contributing
      - file: book/bibliography
