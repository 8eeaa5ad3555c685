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
  - index.md
  - tutorial.md
  - gallery.md
  - terms.md
  - How to:
      - protocols.md
      - patients.md
      - scans.md
      - scan-patients.md
      - spectra.md
      - detectors.md
      - own-model.md
      - composing.md
      - priors.md
      - images-and-ratings.md
      - stack-sets.md
      - own-objects.md
      - collimator.md
      - mri.md
      - denoiser.md
      - harder-tasks.md
      - observers.md
      - learned.md
      - large-studies.md
      - library.md
  - Methods:
      - statistics.md
      - spectral.md
      - lumpy.md
      - papers.md
  - Look up:
      - zoo.md
      - command-line.md
      - study-files.md
      - reference.md
      - api.md
      - benchmarks.md
      - limits.md
  - development.md
