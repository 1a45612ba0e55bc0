description: A changing-prior split whose training set has CSS-style counterfactual samples added.
parameters:
  source: catalogue:vqa-v2 # add COCO's instances, and images, to mask objects as well as words
  images: []
  mask: either
  seed: 0
sources: ${source}
images: ${images}
steps:
  - split changing-prior: {seed: "${seed}"}
  - derive counterfactuals: {mask: "${mask}", seed: "${seed}"}
outputs:
  report: report.html
