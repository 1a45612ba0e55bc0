description: The questions of VQA v2 that VQA-X explains, with their explanations, in VQA-X's splits.
parameters:
  source: catalogue:vqa-v2
  explanations: null # train_exp_anno.json, val_exp_anno.json and test_exp_anno.json, or their directory
  images: []
sources: ${source}
images: ${images}
steps:
  - derive explanations: {explanations: "${explanations}"}
outputs:
  report: report.html
