site_name: pmbandit
theme:
  name: material
  font: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Start: index.md
  - Build a model:
      - models.md
      - ready-made.md
      - priors.md
      - context.md
      - drift.md
      - constraints.md
  - Decide:
      - policies.md
      - profitable.md
  - Run an experiment:
      - planning.md
      - live-experiment.md
      - saving.md
  - Read the results:
      - posterior.md
      - reports.md
      - command-line.md
  - Compare policies:
      - simulation.md
      - evaluation.md
  - Check and speed up:
      - Choose a backend: backends.md
      - diagnostics.md
      - limits.md
  - Methods and measurements:
      - Mathematics: mathematics.md
      - Exact draws: exact-draws.md
      - results.md
      - performance.md
  - Reference:
      - api.md
      - file-format.md
      - database.md
      - architecture.md
      - changelog.md
