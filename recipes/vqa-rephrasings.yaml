description: Collect three checked rephrasings of one question about each image; rebuild as annotations arrive.
parameters:
  source: catalogue:vqa-v2-val
  images: []
  work: vqa-rephrasings-work
  split: ""
  limit: ""
  seed: 0
sources: ${source}
images: ${images}
steps:
  - annotate start:
      workflow: rephrasings
      folder: ${work}
      split: ${split}
      limit: ${limit}
      seed: ${seed}
  - annotate collect:
      folder: ${work}
outputs:
  report: report.html
