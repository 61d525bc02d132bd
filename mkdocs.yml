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
nav:
  - Start: index.md
  - How to:
      - models.md
      - outcomes.md
      - context.md
      - constraints.md
      - drift.md
      - backends.md
      - posterior.md
      - diagnostics.md
      - policies.md
      - profitable.md
      - simulation.md
      - planning.md
      - live-experiment.md
      - database.md
      - reports.md
      - saving.md
      - evaluation.md
      - plots.md
      - command-line.md
  - Mathematics:
      - mathematics.md
      - exact-draws.md
  - Results:
      - results.md
      - performance.md
  - architecture.md
  - api.md
  - changelog.md
