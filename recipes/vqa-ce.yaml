description: Mark VQA v2's validation rows as easy, counterexample or hard for train's shortcuts, as VQA-CE does.
parameters:
  # Add COCO's instance files to the sources to mine objects as well as words.
  source: catalogue:vqa-v2
  images: []
  min_confidence: 0.3
  seed: 0
sources: ${source}
images: ${images}
steps:
  - split counterexamples:
      min_confidence: ${min_confidence}
      seed: ${seed}
outputs:
  report: report.html
