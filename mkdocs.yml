site_name: estimand
theme: readthedocs
exclude_docs: "*.py"
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            # `fit` documents the keywords that it passes on.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            docstring_section_style: list
            extensions: [docs/signatures.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Guides:
      - guides/which-distribution.md
      - guides/failure-times.md
      - guides/insurance-losses.md
      - guides/floods.md
      - guides/capability.md
      - guides/ab-tests.md
      - guides/noodle-shop.md
      - guides/clustering.md
      - guides/regression.md
      - guides/regions-and-ages.md
      - guides/kriged-map.md
      - guides/streams-and-clusters.md
      - coming-from.md
  - Distributions: [fitting.md, families.md, wrappers.md, totals.md, uncertainty.md, studies.md, bayes.md, exponential-families.md, multivariate.md, mixtures.md, columns.md, densities.md, empirical.md]
  - Covariates: [regression.md, curves.md, hierarchical.md, kriging.md]
  - Scale: [groups.md, streams.md, large-data.md]
  - Tools: [command.md, questions.md, sheets.md, update.md, files.md, pictures.md, saving.md, export.md, scikit-learn.md]
  - Reference: [features.md, api.md, methods.md, speed.md, accuracy.md, architecture.md]
