description: A test split of answers that training never sees, after Noh et al.
parameters:
  source: catalogue:vqa-v2
  images: []
  share: 0.25
  candidates: ""
  seed: 0
sources: ${source}
images: ${images}
steps:
  - split unseen-answers:
      share: ${share}
      candidates: ${candidates}
      seed: ${seed}
outputs:
  report: report.html
