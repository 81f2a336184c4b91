site_name: nndsl
site_description: Write a neural network as a few lines of text; draw it, and compile it to vector kernels.
use_directory_urls: false  # so that site/index.html opens with no server
exclude_docs: |
  *.py
  __pycache__/

nav:
  - Home: index.md
  - Start:
      - Tutorial: tutorial.md
      - Write a cell: cells.md
      - A cell with axes: axes.md
      - Write a synapse: synapses.md
      - Gallery: gallery.md
  - Train and run:
      - Data: data.md
      - Audio: audio.md
      - Training: training.md
      - Fine-tuning: fine-tuning.md
      - Learning rules: rules.md
      - From Python: python.md
      - bfloat16 and int8: precision.md
  - Draw:
      - Drawing: drawing.md
      - Other views: views.md
      - Sphinx, MkDocs, notebooks: publishing.md
  - With other tools:
      - Coming from Brian2: brian2.md
      - scikit-learn: scikit-learn.md
      - Sweeps and Dask: sweeps.md
      - Pretrained models: pretrained.md
      - ONNX and PyTorch: onnx.md
      - Libraries for C and the web: libraries.md
      - CUDA: cuda.md
  - Reference:
      - Language: language.md
      - Command line: command-line.md
      - Python API: api.md
      - Model files: model-files.md
      - Limits: limits.md
      - Platforms: platforms.md
  - The project:
      - Performance: performance.md
      - What the zoo learns: zoo.md
      - Architecture: architecture.md

theme:
  name: material
  font: false  # or each page would fetch Google's
  icon:
    logo: material/graph-outline
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to dark}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to light}

plugins: [search, nndsl]
hooks: [docs/site_hooks.py]
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
