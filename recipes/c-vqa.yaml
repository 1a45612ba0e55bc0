description: A test split of new combinations of known concepts, by the method of C-VQA.
parameters:
  source: catalogue:vqa-v1
  images: []
  test: 0.33
  seed: 0
sources: ${source}
images: ${images}
steps:
  - split compositional:
      test: ${test}
      seed: ${seed}
outputs:
  report: report.html
