site_name: idealobs
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
exclude_docs: "*.py"
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - pymdownx.superfences
  - tables
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }  # a model's keys are fields, which no signature shows
            show_root_heading: true
            show_root_full_path: false
            heading_level: 3
            show_source: false
            show_bases: false
nav:
  - Start here:
      - index.md
      - tutorial.md
      - gallery.md
      - terms.md
  - X-rays and CT:
      - protocols.md
      - scans.md
      - patients.md
      - scan-patients.md
      - spectra.md
      - detectors.md
  - Other imaging:
      - collimator.md
      - mri.md
      - denoiser.md
      - harder-tasks.md
  - Your own data:
      - images-and-ratings.md
      - stack-sets.md
      - own-objects.md
  - Your own models:
      - composing.md
      - priors.md
      - own-model.md
      - library.md
  - Observers and precision:
      - observers.md
      - learned.md
      - statistics.md
      - large-studies.md
  - Methods and checks:
      - checks.md
      - limits.md
      - benchmarks.md
      - spectral.md
      - lumpy.md
      - papers.md
  - Look up:
      - command-line.md
      - study-files.md
      - reference.md
      - zoo.md
      - api.md
      - development.md
