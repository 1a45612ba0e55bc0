description: Balanced CLEVR and GQA style questions, with their programs, from scene graphs.
parameters:
  source: null # CLEVR's scenes, GQA's scene graphs or COCO's instances
  images: []
  per_image: 10
  seed: 0
sources: ${source}
images: ${images}
steps:
  - derive scene-questions: {per_image: "${per_image}", seed: "${seed}"}
outputs:
  report: report.html
