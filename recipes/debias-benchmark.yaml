description: A multiple-choice set without its text shortcuts or position bias, in every rotation.
parameters:
  source: null
  images: []
  keep: 0.02
  split: ""
  seed: 0
sources: ${source}
images: ${images}
steps:
  - balance choices:
      split: ${split}
      seed: ${seed}
  - derive circular:
      split: ${split}
  # Last, so that no question is dropped for a position bias, and the scores are those of the result.
  - balance blind:
      keep: ${keep}
      rounds: 40
      split: ${split}
      seed: ${seed}
outputs:
  report: report.html
