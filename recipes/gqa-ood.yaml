description: GQA-OOD's head and tail of each evaluation split, from GQA's balanced questions.
parameters:
  source: null
  images: []
  by: []
  max_entropy: ""
  alpha: 0.2
sources: ${source}
images: ${images}
steps:
  - split head-tail:
      by: ${by}
      max_entropy: ${max_entropy}
      alpha: ${alpha}
outputs:
  report: report.html
