description: COCO-QA style object, number, color and location questions from captions.
parameters:
  source: null # caption files, such as COCO's or a Karpathy split
  images: []
  seed: 0
sources: ${source}
images: ${images}
steps:
  - derive caption-questions: {seed: "${seed}"}
outputs:
  report: report.html
