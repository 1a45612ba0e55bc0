description: Re-split VQA v1 into train and test by VQA-CP's method, sharing images as the paper does.
parameters:
  source: catalogue:vqa-v1
  images: []
  test: 0.33
  seed: 0
sources: ${source}
images: ${images}
steps:
  - split vqa-cp:
      test: ${test}
      seed: ${seed}
outputs:
  report: report.html
