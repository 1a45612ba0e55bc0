description: Only the complementary pairs that can be mined from repeated questions.
parameters:
  source: catalogue:vqa-v2
  images: []
  seed: 0
sources: ${source}
images: ${images}
steps:
  # Similar images are preferred if the source has been through `enrich embeddings`.
  - derive pairs:
      seed: ${seed}
  - balance pairs
outputs:
  report: report.html
