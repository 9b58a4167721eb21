# docs/build.py gathers the pages into docs_dir, and then runs mkdocs.
site_name: panelproof
docs_dir: build/docs
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [pkg]
          options:
            heading_level: 3
            inherited_members: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
            filters: ["!^_"]
nav:
  - Home: index.md
  - which-model.md
  - Vignettes:
      - vignettes/1_quick_start.md
      - vignettes/2_infant_mortality.md
      - vignettes/3_life_expectancy.md
      - vignettes/4_doctor_visits.md
      - vignettes/5_standard_errors.md
      - vignettes/6_partial_pooling.md
      - vignettes/7_longitudinal_trial.md
      - vignettes/8_staggered_treatment.md
      - vignettes/9_panel_econometrics.md
  - Data: [installing.md, panels.md, files.md, formulas.md]
  - Inference: [linear-models.md, feglm.md, many-fits.md, standard-errors.md, wild-bootstrap.md, classic-models.md, did.md, gee-and-mixed-models.md, mixed-models.md, bayes.md, verification.md, audit.md]
  - Prediction: [comparing-models.md, splits-and-leakage.md, forecasts.md, networks.md]
  - Results: [effects.md, publishing.md, saving.md, command-line.md]
  - Reference: [reference.md, coming-from.md, limits.md, benchmarks.md, architecture.md, changelog.md]
