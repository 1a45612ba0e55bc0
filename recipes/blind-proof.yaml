description: A changing-prior split whose test rows are filtered until no blind baseline beats chance.
parameters:
  source: catalogue:vqa-v2
  images: []
  keep: 0.3
  rivals: 1
  seed: 0
sources: ${source}
images: ${images}
steps:
  - split changing-prior:
      seed: ${seed}
  # With rivals below 1, this strengthens the priors of train and validation.
  - balance skew:
      rivals: ${rivals}
      seed: ${seed}
  - balance blind:
      keep: ${keep}
      rounds: 30
      strict: true
      split: test
      seed: ${seed}
outputs:
  report: report.html
