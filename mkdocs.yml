site_name: estimand
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - Distributions: [fitting.md, families.md, uncertainty.md, bayes.md, exponential-families.md, multivariate.md, mixtures.md, densities.md]
  - Covariates: [regression.md, kriging.md]
  - Scale: [groups.md, streams.md, large-data.md]
  - Tools: [command.md, files.md, pictures.md, saving.md, scikit-learn.md]
  - Project: [speed.md, architecture.md]
