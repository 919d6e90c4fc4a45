site_name: qfl-dask
strict: true
theme: {name: readthedocs, highlightjs: false}
markdown_extensions: [tables]
plugins:
  - search
  - cyclopts
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null
            heading_level: 3
            inherited_members: true
            show_bases: false
            show_root_heading: true
            show_source: false
validation: {anchors: warn, omitted_files: warn}
nav:
  - index.md
  - Guides: [analysts.md, labelling.md, archives.md, tags.md, search.md, researchers.md]
  - Methods: [scenes.md, encoders.md, pixels.md, series.md, amounts.md, maps.md, accuracy.md, papers.md]
  - Formats: [rasters.md, labels.md, outputs.md, pictures.md]
  - Running: [computing.md, sizing.md, gpu.md]
  - Reference: [cli.md, api.md]
  - benchmarks.md
  - alternatives.md
  - internals.md
