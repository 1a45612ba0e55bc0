description: TallyQA-style counting from imported, generated and collected questions, with simple and complex tests.
parameters:
  # Any of VQA, Visual Genome with image_data.json, TDIUC, COCO-QA and TallyQA, and COCO's instances.
  source: [catalogue:vqa-v2, catalogue:coco-2014]
  # New questions, such as the output of the counting workflow of `vqadata annotate`.
  collected: []
  images: []
  zero_share: 0.2
  seed: 0
sources:
  - ${source}
  - ${collected}
images: ${images}
default_split: train
steps:
  - derive counting-questions:
      zero_share: ${zero_share}
      if_possible: true
      seed: ${seed}
  - derive counting:
      rule: tallyqa
  - split counting:
      validation: 0.09
      test: 0.13
      seed: ${seed}
outputs:
  report: report.html
