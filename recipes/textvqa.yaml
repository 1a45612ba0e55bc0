description: TextVQA's image selection, sampled from the classes in which OCR finds the most text.
parameters:
  # Open Images' label files, COCO's instances, a directory for each class, or a dataset with image classes.
  source: null
  images: []
  size: ""
  probe: 100
  executor: local
  seed: 0
sources: ${source}
images: ${images}
steps:
  - sample ocr-weighted:
      size: ${size}
      probe: ${probe}
      executor: ${executor}
      seed: ${seed}
  # Tokens for the sampled images that were not probed.
  - enrich ocr:
      executor: ${executor}
outputs:
  report: report.html
