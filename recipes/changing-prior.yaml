description: Split with a flat test, a skewed train and validation, and no image shared.
parameters:
  source: catalogue:vqa-v2
  images: []
  shift: flat  # or max, or a number from 0 to 1
  by: question_type
  seed: 0
sources: ${source}
images: ${images}
steps:
  - split changing-prior:
      shift: ${shift}
      by: ${by}
      seed: ${seed}
outputs:
  report: report.html
