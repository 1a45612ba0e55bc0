description: A benchmark without the questions that models answer blind, with their scores before and after.
parameters:
  source: null
  images: []
  blind_predictions: null
  predictions: []
  max_correct: ""
  prediction_column: []
  split: ""
  seed: 0
sources: ${source}
images: ${images}
steps:
  - balance blind:
      blind_predictions: ${blind_predictions}
      predictions: ${predictions}
      max_correct: ${max_correct}
      prediction_column: ${prediction_column}
      split: ${split}
      seed: ${seed}
outputs:
  report: report.html
