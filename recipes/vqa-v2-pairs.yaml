description: Give each question a similar image with another answer, as VQA v2 did; rebuild as annotations arrive.
parameters:
  source: null
  images: []
  work: vqa-v2-pairs-work
  model: ""
  split: ""
  limit: ""
  seed: 0
sources: ${source}
images: ${images}
steps:
  - enrich embeddings:
      model: ${model}
  - derive pair-candidates
  - annotate start:
      workflow: pairs
      folder: ${work}
      split: ${split}
      limit: ${limit}
      seed: ${seed}
  - annotate collect:
      folder: ${work}
outputs:
  report: report.html
