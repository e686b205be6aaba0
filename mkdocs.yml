# To read the site: scripts/dev mkdocs serve
site_name: Stoker
site_dir: build/site
use_directory_urls: false
hooks: [scripts/manual/hooks.py]
watch: [README.md, CONTRIBUTING.md, CHANGELOG.md]

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # they would be fetched from another host
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: black, accent: deep orange }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: black, accent: deep orange }
extra_css: [docs/site.css]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search: { separator: '[\s\-,.:()`]+' }

# Paths are from the repository's root.
nav:
  - Start:
      - Overview: README.md
      - docs/install.md
      - docs/tutorial.md
      - docs/coming-from.md
  - Train:
      - docs/keras.md
      - docs/time-series.md
      - docs/text.md
      - docs/sparse.md
      - docs/custom-training.md
      - docs/tensorflow.md
      - docs/long-runs.md
      - docs/watching.md
  - Ship:
      - docs/shipping.md
      - docs/onnx.md
      - docs/model-file.md
  - Hardware and speed:
      - docs/devices.md
      - docs/many-devices.md
      - docs/fast-paths.md
      - docs/performance.md
  - Without Keras:
      - docs/arrays.md
      - docs/cpp.md
  - Reference:
      - docs/reference.md
      - docs/reference/stoker.md
      - docs/reference/callbacks.md
      - docs/reference/data.md
      - docs/reference/layers.md
      - docs/reference/memory.md
      - docs/reference/summary.md
      - docs/reference/array.md
      - docs/reference/ops.md
      - docs/commands.md
      - CHANGELOG.md
  - Develop:
      - CONTRIBUTING.md
      - docs/architecture.md
      - docs/testing.md
      - docs/keras-suite.md

not_in_nav: |
  /LICENSE.md
  /benchmarks/
  /examples/
  /include/
  /scripts/
  /src/
  /tests/
