description: A random split with VQA-VS's nine slices of test, each penalising one kind of shortcut.
parameters:
  source: [catalogue:vqa-v2, catalogue:coco-2014]
  images: []
  # The slices by object need COCO's instances or other classes. Without any, set the first four.
  slices:
    - question_type
    - keyword
    - keyword-pair
    - question_type+keyword
    - object
    - object-pair
    - question_type+object
    - keyword+object
    - question_type+keyword+object
  seed: 0
sources: ${source}
images: ${images}
steps:
  - filter: question IS NOT NULL # COCO's archive has captions too
  - split iid:
      validation: 0.05
      test: 0.25
      seed: ${seed}
  - split head-tail:
      by: ${slices}
      max_entropy: 0.9
      split: test
outputs:
  report: report.html
