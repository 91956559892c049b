# The manual as a site: `make docs`.
site_name: xpuruntime
site_dir: build/site
strict: true

validation:
  absolute_links: warn
  anchors: warn
  unrecognized_links: warn

theme:
  name: material
  font: false # the site asks no other host for anything
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
      toggle: { icon: material/brightness-7, name: Switch to dark mode }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal
      toggle: { icon: material/brightness-4, name: Switch to light mode }

hooks: [scripts/site/repository_pages.py]

plugins:
  - search:
      # "Stream.launch" is also found as "launch".
      separator: '[\s\-.,:=()\[\]"`/]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false
            docstring_section_style: list
            extensions: [scripts/site/live_docstrings.py]
            filters: ["!^_", "^__(await|call|cuda_array_interface|cuda_stream|dlpack|getitem)__$"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_root_members_full_path: true
            show_signature_annotations: true
            show_source: false

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that GitHub makes, so that a link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

nav:
  - Start:
      - Overview: README.md
      - tutorial.md
      - from-pytorch.md
      - from-cupy.md
      - from-cuda.md
  - Topics:
      - kernels.md
      - order.md
      - memory.md
      - graphs.md
      - overlap.md
      - graphed-functions.md
      - training.md
      - framework-graphs.md
      - interop.md
      - concurrency.md
      - processes.md
      - checking-kernels.md
      - debugging.md
      - gates.md
      - devices.md
      - cpu-device.md
      - robustness.md
  - Reference:
      - python-api.md
      - go-api.md
      - performance.md
      - support.md
  - Project:
      - CHANGELOG.md
      - architecture.md
      - CONTRIBUTING.md
